//! Shipping the kernels that a workload launched.

use jlkiln_dist::files;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_runner::Result;
use jlkiln_runner::process::DefaultCauses;

use super::trace::Trace;
use crate::environment::{Build, Role};
use crate::plan::Attempt;
use crate::protocol::precompile::{KERNELS_PACKAGE, Kernels};
use crate::workspace::cache_folder;

const UUID: &str = "6a6c6b69-6c6e-4000-8000-000000000002";

/// Precompiles the package that holds the kernels, and returns it for the image to load after
/// `packages`. An image is of use without it, so a failure is only logged.
pub(crate) fn run(
    build: &Build<'_>,
    attempt: &Attempt,
    packages: &[Package],
    trace: &Trace,
) -> Result<Option<Package>> {
    let (Some(gpu), Some(file)) = (&trace.gpu, trace.kernels()) else { return Ok(None) };
    // Kernels are machine code, which a second machine could only take on trust.
    if build.job.options.second_opinion {
        return Ok(None);
    }
    build.phase("kernels");
    let role = Role::Kernels(attempt);
    // Julia cannot tell that an earlier cache is of other kernels.
    let depot = &build.depots(role)?[0];
    files::remove_tree(&cache_folder(depot, build.toolchain.series(), KERNELS_PACKAGE))?;

    let same_inputs = gpu.inputs == build.job.code_digest();
    let request = Kernels { packages, file: build.program_path(&file), same_inputs };
    let (process, _) = build.julia(role, attempt.backend)?.on_baseline_cpu().ask(&request)?;
    if process.failure(DefaultCauses::JULIA).is_some() {
        build.log.line("The kernels are not shipped, and the build goes on.");
        return Ok(None);
    }
    Ok(Some(Package::named(KERNELS_PACKAGE, UUID)))
}
