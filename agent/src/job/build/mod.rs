//! A build: download, precompile, scan, compile, link, pack.

mod backend;
mod bundle;
mod caches;
mod compile;
mod dependencies;
mod kind;
mod leaks;
mod licences;
mod link;
mod scripts;
pub(crate) mod workspace;

use jlkiln_matrix::Finding;
use jlkiln_matrix::job::BuildJob;
use jlkiln_matrix::record::Image;
use jlkiln_triage::CauseId;

use self::backend::native;
use self::compile::{Compiler, Goal};
use self::workspace::Workspace;
use super::{JobContext, RecordDraft};
use crate::inspect::secrets;
use crate::julia::process::{JobLog, Stop};

pub(super) fn run(
    job_context: JobContext<'_>,
    job: &BuildJob,
    draft: &mut RecordDraft,
) -> Result<(), Stop> {
    let allowed = &job.options.allow;
    let unless_allowed = |findings: Vec<Finding>| {
        findings.into_iter().map(|finding| finding.unless_allowed(allowed)).collect()
    };
    let workspace = Workspace::enter(job_context.context, job, job_context.files)?;
    // The sources are published too, and a secret is cheaper to find before the build than after.
    if !allowed.iter().any(|cause| cause == CauseId::SecretInImage.as_str()) {
        draft.add_findings(secrets::scan_listing(&workspace.own_files()?)?)?;
    }
    let mut compiler = Compiler::prepare(job_context, job, &workspace, &mut draft.log)?;
    let built = backend::build(&mut compiler, &mut draft.warnings)?;

    compiler.phase("pack");
    let listing = bundle::listing(&compiler, &built)?;
    let secrets = secrets::scan_listing(&bundle::made_here(&listing))?;
    let binaries = bundle::scan_binaries(&listing, job.options.kind, &compiler.toolchain)?;
    draft.add_findings(unless_allowed(secrets))?;
    draft.add_findings(unless_allowed(binaries.findings))?;
    job_context.context.check_cancelled()?;
    let loaded = job.packages.iter().filter(|package| built.scan.loaded.contains(&package.uuid));
    draft.image = Some(Image {
        archive: job_context.files.put_image(&listing)?,
        glibc: binaries.glibc,
        packages: loaded.cloned().collect(),
        repaired: built.scan.repaired,
        backend: Some(built.backend),
        fallback_reason: built.fallback_reason,
    });
    Ok(())
}

/// The leaks that a whole image of `job` would have. With `deep`, they are read from its bitcode.
pub(crate) fn scan(
    job_context: JobContext<'_>,
    job: &BuildJob,
    deep: bool,
) -> Result<Vec<Finding>, Stop> {
    let workspace = Workspace::enter(job_context.context, job, job_context.files)?;
    let mut log = JobLog::default();
    let mut compiler = Compiler::prepare(job_context, job, &workspace, &mut log)?;
    let mut leaks = Vec::new();
    native::write(&mut compiler, if deep { Goal::Bitcode } else { Goal::Report }, &mut leaks)?;
    if deep { compiler.read_bitcode() } else { Ok(leaks) }
}
