//! Putting the download together, looking through it, and packing it.

use std::collections::BTreeSet;
use std::path::Path;

use jlkiln_dist::archive::{Content, Effort, Listing};
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::version::Glibc;
use jlkiln_runner::Result;
use jlkiln_runner::host::PLATFORM;
use jlkiln_runner::inspect::binary::{self, Report, file_name};
use jlkiln_runner::inspect::libraries::is_julia_library;
use jlkiln_runner::inspect::secrets;
use jlkiln_runner::process::Stop;
use jlkiln_runner::toolchain::{Toolchain, conda};

use super::scripts;
use crate::bundle::layers::Sorted;
use crate::bundle::{self, Linked};
use crate::environment::Build;
use crate::workspace::packed_layers::{LayerFiles, Packer};
use crate::workspace::{Dependency, Workspace};
use jlkiln_matrix::record::{Bundle, Share};

pub(crate) struct Packed {
    pub archive: Archive,
    /// The newest glibc that any of its binaries asks for.
    pub glibc: Option<Glibc>,
    pub cpu_level: Option<u8>,
    pub largest: Vec<Share>,
}

/// `used` has the hashes of the lazy artifacts that were asked for.
pub(crate) fn run(
    build: &Build<'_>,
    dependencies: &[Dependency],
    linked: &Linked,
    used: &BTreeSet<String>,
) -> Result<Packed, Stop> {
    build.phase("pack");
    let options = &build.job.options;
    scripts::restore(build, dependencies)?;
    let files = bundle::files(build, dependencies, linked, used)?;
    let listing = &files.listing;

    let secrets = secrets::scan_listing(&made_here(listing, &build.workspace))?;
    let binaries = scan_binaries(listing, options.kind, &build.toolchain)?;
    for findings in [secrets, binaries.findings] {
        let findings = findings.into_iter().map(|finding| finding.unless_allowed(&options.allow));
        build.log.add_findings(findings)?;
    }

    let cpu_level = cpu_level_of_libraries(listing, &build.toolchain);
    let sorted = Sorted::new(build, dependencies, linked, &files);
    let largest = sorted.largest();
    let (own, layers) = if options.layers { sorted.split() } else { (files.listing, Vec::new()) };
    let archive = pack(build, own, layers, files.description)?;
    Ok(Packed { archive, glibc: binaries.glibc, cpu_level, largest })
}

fn pack(
    build: &Build<'_>,
    mut own: Listing,
    layers: Vec<LayerFiles>,
    mut description: Bundle,
) -> Result<Archive> {
    let Build { context, files, workspace, job, .. } = build;
    let effort = if job.options.optimize == 0 { Effort::Least } else { Effort::Usual };
    let packer = Packer { context, job_files: files, workspace, effort, is_fresh: job.fresh };
    for layer in layers {
        description.layers.push(packer.pack(layer)?);
    }
    let text = serde_json::to_vec_pretty(&description).expect("plain data");
    own.insert(Bundle::FILE_NAME.into(), Content::Bytes(text));
    context.check_cancelled()?;
    Ok(Archive { layers: description.layers, ..files.put_image(&own, effort)? })
}

/// The highest level of x86-64 that a shipped package of conda's needs.
fn cpu_level_of_libraries(listing: &Listing, toolchain: &Toolchain) -> Option<u8> {
    // A library may be shipped as an edited copy, which keeps only the name.
    let shipped: BTreeSet<String> =
        listing.values().filter_map(Content::file).map(file_name).collect();
    let is_shipped = |package: &conda::Installed| {
        let files = package.paths(&toolchain.prefix);
        files
            .iter()
            .map(|file| file_name(file))
            .any(|name| name.contains(".so") && shipped.contains(&name))
    };
    let packages = conda::packages(&toolchain.prefix).into_iter();
    let demanding = packages.filter(|package| package.cpu_level().is_some());
    demanding.filter(is_shipped).filter_map(|package| package.cpu_level()).max()
}

/// The files that came from the user or the build, and not from a public download.
fn made_here(listing: &Listing, workspace: &Workspace) -> Listing {
    let mut own = listing.clone();
    own.retain(|path, _| {
        PLATFORM.is_part_of_image(path)
            || path.starts_with("dev/")
            || path.starts_with("project/")
            || path.ends_with("/deps/deps.jl")
            || workspace.is_private(Path::new(path))
    });
    own
}

/// Only a fault of the image itself is an error. Artifacts often hold plug-ins that nothing loads,
/// and the check shows whether they matter.
fn scan_binaries(listing: &Listing, kind: Kind, toolchain: &Toolchain) -> Result<Report> {
    let mut provided = bundle::kind::borrowed_libraries(kind, toolchain)?;
    provided.extend(listing.keys().map(|path| file_name(Path::new(path))));
    let loadable = listing
        .iter()
        .filter(|(path, _)| path.contains(std::env::consts::DLL_SUFFIX) || path.contains("bin/"))
        .filter_map(|(path, content)| Some((path.clone(), content.file()?.into())));
    let is_provided = |library: &str| provided.contains(library) || is_julia_library(library);
    let mut report = binary::scan(&loadable.collect(), &is_provided);
    for found in &mut report.findings {
        if !found.file.as_ref().is_some_and(|file| PLATFORM.is_part_of_image(file)) {
            *found = std::mem::take(found).into_warning();
        }
    }
    Ok(report)
}
