//! Scans on request: a project for leaks, or anything that was built, by jlkiln or by another tool.

use std::io::Read;
use std::path::Path;

use fs_err as fs;
use jlkiln_dist::archive;
use jlkiln_image;
use jlkiln_matrix::Finding;
use jlkiln_matrix::plan::Target;
use jlkiln_runner::inspect::{self, Report};
use jlkiln_runner::job::JobContext;
use jlkiln_runner::process::{JobLog, split_failure};
use jlkiln_runner::{Context, Error, Result, host};

use super::{Preparer, Staging};
use crate::project::lock::{Locked, Mode, Resolved};
use crate::project::{PrivatePackages, Project};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_UNPACKED: u64 = 64 << 30;

/// The leaks in every image that `project` would build on this platform. With `deep`, from their
/// bitcode.
pub fn project(context: &Context, project: &Project, deep: bool) -> Result<Vec<Finding>> {
    project.check_files()?;
    let plan = project.plan()?;
    let targets = plan.targets_for(host::PLATFORM);
    if targets.is_empty() {
        return Err(Error::Usage(
            "the matrix has no build for this platform, so there is nothing to scan here.".into(),
        ));
    }
    let locked = Locked::new(context, project, &targets, Mode::Keep)?;
    let staging = Staging::temporary(context, None)?;
    let origin = project.origin(&locked.lock);
    let private = &PrivatePackages::of(context, &locked)?;
    let read_files = Default::default();
    let preparer =
        Preparer { context, project, staging: &staging, private, origin, fresh: false, read_files };
    let mut findings: Vec<Finding> = Vec::new();
    for target in targets {
        let resolved = locked.get(target).map_err(|reason| Error::Infrastructure(reason.into()))?;
        let mut found = scan_target(&preparer, target, resolved, deep)?;
        found.retain(|new| !findings.iter().any(|known| is_same_leak(known, new)));
        findings.extend(found);
    }
    Ok(findings)
}

/// The leaks of one image, or why it could not be scanned.
fn scan_target(
    preparer: &Preparer<'_>,
    target: &Target,
    resolved: &Resolved,
    deep: bool,
) -> Result<Vec<Finding>> {
    if let Err(failure) = &resolved.manifest {
        return Ok(failure.findings.clone());
    }
    let context = preparer.context;
    let job = preparer.build_job(target, &[], resolved)?;
    let files = preparer.staging.job_files(context)?;
    let (host, log) = (&host::host(), &JobLog::default());
    let job_context = JobContext { context, host, files: &files, log, source_folders: &[] };
    context.start("Scanning", target);
    Ok(split_failure(jlkiln_image::scan(job_context, &job, deep))?
        .unwrap_or_else(|failure| failure.findings))
}

fn is_same_leak(a: &Finding, b: &Finding) -> bool {
    a.cause == b.cause && a.file == b.file && a.line == b.line && a.symbol == b.symbol
}

/// Scans an image, an object archive, an app's folder, or a `.tar.gz` of one.
pub fn built(context: &Context, path: &Path) -> Result<Report> {
    let advice = "Name a project folder, an image, an archive or an app folder.";
    let file = fs::metadata(path).map_err(|error| Error::Usage(format!("{error}. {advice}")))?;
    let mut magic = Vec::new();
    if !file.is_dir() {
        fs::File::open(path)?.take(2).read_to_end(&mut magic)?;
    }
    if magic != GZIP_MAGIC {
        return inspect::scan_path(path);
    }
    let scratch = context.home.scratch()?;
    archive::unpack(fs::File::open(path)?, &scratch.join("unpacked"), MAX_UNPACKED)?;
    inspect::scan_path(&scratch.join("unpacked"))
}
