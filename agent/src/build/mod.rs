//! A build: download, precompile, scan, compile, link, pack.

pub(crate) mod backend;
mod bundle;
mod caches;
pub(crate) mod compile;
pub(crate) mod dependencies;
mod donors;
mod leaks;
mod link;
pub(crate) mod runtime;
pub(crate) mod workspace;

use jlkiln_dist::store::layout;
use jlkiln_matrix::job::BuildJob;
use jlkiln_matrix::record::Image;
use jlkiln_matrix::{Finding, finding::first_error};

use self::compile::Compiler;
use self::workspace::Workspace;
use crate::jobs::Yield;
use crate::probe::Host;
use crate::scan::{binary, secrets};
use crate::staging::Staging;
use crate::transcript::{Stop, Transcript};
use crate::{Context, toolchain};

/// Keeps the warnings among `findings`, and stops the job if there are errors.
fn weigh(findings: Vec<Finding>, allowed: &[String], result: &mut Yield) -> Result<(), Stop> {
    let findings: Vec<Finding> = findings.into_iter().map(|finding| finding.unless_allowed(allowed)).collect();
    if first_error(&findings).is_some() {
        return Err(Stop::Failed(findings.into()));
    }
    result.warnings.extend(findings);
    Ok(())
}

pub(crate) fn run(
    context: &Context,
    job: &BuildJob,
    staging: &Staging<'_>,
    host: &Host,
    transcript: &mut Transcript,
    result: &mut Yield,
) -> Result<(), Stop> {
    let allowed = &job.options.allow;
    let toolchain = toolchain::obtain(context, &job.julia)?;
    let workspace = Workspace::enter(context, job, staging)?;
    // The sources are published too, and a secret in them is cheaper to find before the build than after.
    let mut own_files = workspace.own_files()?;
    let secrets_in_sources = secrets::scan_listing(&own_files)?;
    if !allowed.iter().any(|cause| cause == secrets::CAUSE) {
        weigh(secrets_in_sources, allowed, result)?;
    }
    let dependencies = dependencies::bring(context, job, &toolchain, &workspace, transcript)?;
    let mut compiler = Compiler::new(context, job, &toolchain, &workspace, host, transcript)?;
    compiler.run_build_scripts(&dependencies)?;
    let built = backend::build(&mut compiler, &mut result.warnings)?;

    transcript.phase(context, "pack");
    let listing = bundle::listing(job, &toolchain, &workspace, &dependencies, &built)?;
    own_files = listing.clone();
    own_files.retain(|path, _| bundle::is_made_here(path));
    weigh(secrets::scan_listing(&own_files)?, allowed, result)?;
    let binaries = binary::scan_bundle(&listing, &toolchain)?;
    weigh(binaries.findings, allowed, result)?;
    context.check_cancelled()?;
    let archive = staging.put_archive(&listing, layout::archive)?;
    let packages = job.packages.iter().filter(|package| built.scan.loaded.contains(&package.uuid)).cloned().collect();
    result.image = Some(Image {
        archive,
        glibc: binaries.glibc,
        packages,
        repaired: built.scan.repaired,
        backend: Some(built.backend),
        fallback_reason: built.fallback_reason,
    });
    Ok(())
}
