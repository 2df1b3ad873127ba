//! Scans on request: a project for leaks, or anything that was built, by jlkiln or by another tool.

pub(crate) mod binary;
pub(crate) mod chunks;
pub(crate) mod libraries;
pub mod secrets;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use fs_err as fs;
use jlkiln_dist::archive::{self, Content, Listing};
use jlkiln_dist::files::RealPath;
use jlkiln_matrix::Finding;
use jlkiln_matrix::job::{BuildJob, Origin};

pub use self::binary::Report;
use crate::build::backend::native;
use crate::build::compile::{Compiler, Goal};
use crate::build::dependencies;
use crate::build::workspace::Workspace;
use crate::locking::{Locked, Mode};
use crate::prepare::Preparer;
use crate::project::Project;
use crate::staging::Staging;

use crate::transcript::{Stop, Transcript, settle};
use crate::{Context, Error, Result, probe, toolchain};

const MAX_UNPACKED: u64 = 64 << 30;

/// The leaks in every image that `project` would build on this platform. With `deep`, from their bitcode.
pub fn project(context: &Context, project: &Project, deep: bool) -> Result<Vec<Finding>> {
    project.check_files()?;
    let plan = project.plan()?;
    let targets = plan.targets_for(probe::PLATFORM);
    if targets.is_empty() {
        return Err(Error::Usage(
            "the matrix has no build for this platform, so there is nothing to scan here.".into(),
        ));
    }
    let locked = Locked::new(context, project, &targets, Mode::Keep)?;
    let staging = Staging::temporary(context, None)?;
    let origin = Origin { lock: None, ..project.origin(&locked.lock) };
    let preparer = Preparer { context, project, staging: &staging, origin, fresh: false };
    let mut findings = Vec::new();
    for target in targets {
        let resolved = locked.get(target).map_err(|reason| Error::Infrastructure(reason.into()))?;
        let scanned = match &resolved.manifest {
            Ok(_) => settle(scan_build(context, &preparer.build_job(target, resolved)?, &staging, deep))?,
            Err(failure) => Err(failure.clone()),
        };
        let found = scanned.unwrap_or_else(|failure| failure.findings);
        let same_place =
            |a: &Finding, b: &Finding| (&a.cause, &a.file, a.line, &a.symbol) == (&b.cause, &b.file, b.line, &b.symbol);
        let new: Vec<Finding> =
            found.into_iter().filter(|found| !findings.iter().any(|known| same_place(known, found))).collect();
        findings.extend(new);
    }
    Ok(findings)
}

fn scan_build(context: &Context, job: &BuildJob, staging: &Staging<'_>, deep: bool) -> Result<Vec<Finding>, Stop> {
    context.start("Scanning", &job.target);
    let (mut transcript, mut findings) = (Transcript::new(), Vec::new());
    let toolchain = &toolchain::obtain(context, &job.julia)?;
    let workspace = Workspace::enter(context, job, staging)?;
    let dependencies = dependencies::bring(context, job, toolchain, &workspace, &mut transcript)?;
    let host = probe::host();
    let mut compiler = Compiler::new(context, job, toolchain, &workspace, &host, &mut transcript)?;
    compiler.run_build_scripts(&dependencies)?;
    native::write(&mut compiler, if deep { Goal::Bitcode } else { Goal::Report }, &mut findings)?;
    if deep { compiler.read_bitcode() } else { Ok(findings) }
}

/// Scans an image, an object archive, an app's folder, or a `.tar.gz` of one.
pub fn built(context: &Context, path: &Path) -> Result<Report> {
    let unreadable =
        |error| Error::Usage(format!("{error}. Name a project folder, an image, an archive or an app folder."));
    let mut magic = Vec::new();
    if !fs::metadata(path).map_err(unreadable)?.is_dir() {
        fs::File::open(path)?.take(2).read_to_end(&mut magic)?;
    }
    if magic == [0x1f, 0x8b] {
        let scratch = context.home.scratch()?;
        archive::unpack(fs::File::open(path)?, &scratch.join("unpacked"), MAX_UNPACKED)?;
        return built(context, &scratch.join("unpacked"));
    }
    let mut listing = Listing::new();
    let present: BTreeSet<String> = if path.is_dir() {
        archive::list_folder(&mut listing, "", path)?;
        listing.keys().map(|name| binary::file_name(Path::new(name)).to_lowercase()).collect()
    } else {
        listing.insert(binary::file_name(path), Content::File(path.into()));
        let siblings = fs::read_dir(path.real_path()?.with_file_name(""))?.flatten();
        siblings.map(|entry| entry.file_name().to_string_lossy().to_lowercase()).collect()
    };
    let files: BTreeMap<_, _> =
        listing.iter().filter_map(|(name, content)| Some((name.clone(), content.file()?.into()))).collect();
    // An app must hold Julia's runtime. A sysimage is loaded by one.
    let is_app = listing.keys().any(|name| name.split('/').take(2).any(|part| part == "bin"));
    let provided =
        |library: &str| present.contains(&library.to_lowercase()) || (!is_app && libraries::is_julia_library(library));
    let mut report = binary::scan(&files, &provided);
    if report.binaries == 0 {
        let advice = "Name a folder with a Project.toml, an ELF or PE image, an object archive or an app folder.";
        return Err(Error::Usage(format!("{} holds no binary that can be read. {advice}", path.display())));
    }
    listing.retain(|name, _| !name.contains("artifacts/") && !name.contains("packages/"));
    report.findings.extend(secrets::scan_listing(&listing)?);
    report.findings.sort_by_key(|found| found.severity);
    Ok(report)
}
