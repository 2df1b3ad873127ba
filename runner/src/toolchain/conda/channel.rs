//! Installing Julia from conda-forge, with rattler.

use std::error::Error as StdError;
use std::path::Path;

use jlkiln_dist::store::network;
use jlkiln_matrix::Digest;
use jlkiln_matrix::pkg::lock::CondaLibraries;
use rattler::install::Installer;
use rattler::package_cache::PackageCache;
use rattler_conda_types::{
    Channel, ChannelConfig, MatchSpec, ParseStrictness, RepoDataRecord, Subdir,
};
use rattler_repodata_gateway::{Gateway, RepoData};
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use rattler_virtual_packages::{Archspec, LibC, Linux, VirtualPackages};

use super::{JULIA, LICENCES, packages};
use crate::host::tree;
use crate::toolchain::{Download, Offer};
use crate::{Context, Error, Result};

/// conda's own variable for a mirror.
const MIRROR: &str = "CONDA_CHANNEL_ALIAS";

fn unavailable(error: impl StdError) -> Error {
    Error::Unavailable(format!("conda-forge cannot be read: {}", network::causes(&error)))
}

fn channel(context: &Context) -> Result<Channel> {
    let mut config = ChannelConfig::default_with_root_dir(context.home.path().into());
    if let Some(mirror) = std::env::var(MIRROR).ok().filter(|mirror| !mirror.is_empty()) {
        let address = format!("{}/", mirror.trim_end_matches('/')).parse();
        config.channel_alias =
            address.map_err(|error| Error::Usage(format!("{MIRROR} is not a URL: {error}")))?;
    }
    Ok(Channel::from_name("conda-forge", &config))
}

fn subdir() -> Subdir {
    Subdir::current().expect("conda knows each platform that jlkiln runs on")
}

fn parse(spec: &str) -> Result<MatchSpec> {
    MatchSpec::from_str(spec, ParseStrictness::Lenient).map_err(|error| {
        Error::Usage(format!(
            "the lock names the conda package `{spec}`: {error}. Run `jlkiln lock --update`."
        ))
    })
}

/// Every package that `specs` match, and with `is_recursive` all that those could depend on.
fn query(context: &Context, specs: &[MatchSpec], is_recursive: bool) -> Result<Vec<RepoData>> {
    let gateway = Gateway::builder()
        .with_client(network::download_client()?)
        .with_cache_dir(context.home.conda_lists())
        .finish();
    let query = gateway.query([channel(context)?], [subdir(), Subdir::NoArch], specs.to_vec());
    let found = context.interrupt().block_on(query.recursive(is_recursive).execute())?;
    Ok(found.map_err(unavailable)?.repodata)
}

fn checksum(record: &RepoDataRecord) -> Option<Digest> {
    hex::encode(record.package_record.sha256?).parse().ok()
}

/// Of several builds of one version, the newest comes last.
pub(in crate::toolchain) fn offers(context: &Context) -> Result<Vec<Offer>> {
    let found = query(context, &[parse(JULIA)?], false)?;
    let mut records: Vec<&RepoDataRecord> = found.iter().flat_map(RepoData::iter).collect();
    records.sort_by(|one, other| one.package_record.cmp(&other.package_record));
    let offer = |record: &RepoDataRecord| {
        Some(Offer {
            version: record.package_record.version.as_str().parse().ok()?,
            sha256: checksum(record)?,
            download: Download::Conda { build: record.package_record.build.to_string() },
        })
    };
    Ok(records.into_iter().filter_map(offer).collect())
}

/// The packages to install: Julia, `pinned`, and whatever else these need.
fn solve(context: &Context, offer: &Offer, pinned: &CondaLibraries) -> Result<Vec<RepoDataRecord>> {
    let mut specs = vec![parse(&format!("{JULIA} =={}[sha256={}]", offer.version, offer.sha256))?];
    for spec in &pinned.specs {
        specs.push(parse(spec)?);
    }
    let mut machine = VirtualPackages::default();
    machine.unix = true;
    machine.linux = Linux::current().ok().flatten();
    machine.libc = LibC::current().ok().flatten();
    // An app carries these libraries, so a fresh choice must not need this machine's processor.
    machine.archspec = match pinned.specs.is_empty() {
        true => Archspec::from_platform(subdir()),
        false => Some(Archspec::current()),
    };
    let available = query(context, &specs, true)?;
    let task = SolverTask {
        specs,
        virtual_packages: machine.into_generic_virtual_packages().collect(),
        ..SolverTask::from_iter(&available)
    };
    let solution = resolvo::Solver.solve(task).map_err(|error| {
        Error::Infrastructure(format!(
            "conda-forge's Julia {} cannot be installed here: {error}",
            offer.version
        ))
    })?;
    Ok(solution.records)
}

/// rattler then checks each download against the checksum in its record.
fn check_against_pins(records: &[RepoDataRecord], pinned: &CondaLibraries) -> Result<()> {
    for record in records {
        let name = record.package_record.name.as_normalized();
        if pinned.checksums.get(name).is_some_and(|pin| Some(*pin) != checksum(record)) {
            return Err(Error::Refused(format!(
                "conda-forge's {name} no longer has the checksum that was pinned. \
                 If the file was replaced on purpose, run `jlkiln lock --update`."
            )));
        }
    }
    Ok(())
}

/// conda writes the prefix into the files, so they are installed in place and never moved.
pub(in crate::toolchain) fn install(
    context: &Context,
    offer: &Offer,
    pinned: &CondaLibraries,
    prefix: &Path,
) -> Result<()> {
    let records = solve(context, offer, pinned)?;
    check_against_pins(&records, pinned)?;
    let downloads = context.home.scratch()?;
    let installer = Installer::new()
        .with_download_client(network::download_client()?)
        .with_package_cache(PackageCache::new(downloads.join("packages")))
        .with_reporter(super::downloads::Downloads::of(context, &records))
        .with_target_platform(subdir());
    context.interrupt().block_on(installer.install(prefix, records))?.map_err(unavailable)?;
    // The licences are among the downloads, which are about to go.
    for package in packages(prefix) {
        if let Some(folder) = package.licence_folder(prefix) {
            tree::replace(&folder, &prefix.join(LICENCES).join(&package.name))?;
        }
    }
    Ok(())
}
