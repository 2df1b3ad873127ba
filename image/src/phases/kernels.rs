//! Shipping the kernels that a workload launched.

use std::io;

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_matrix::record::job::GpuTrace;
use jlkiln_matrix::system::cuda;
use jlkiln_matrix::{Finding, record};
use jlkiln_runner::Result;
use jlkiln_runner::process::DefaultCauses;
use jlkiln_triage::CauseId;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use super::trace::Trace;
use crate::environment::{Build, Role};
use crate::plan::Attempt;
use crate::protocol::ProgramPath;
use crate::protocol::image::ShippedKernels;
use crate::protocol::precompile::{CompileKernels, KERNELS_PACKAGE, Kernels};
use crate::workspace::cache_folder;

const UUID: &str = "6a6c6b69-6c6e-4000-8000-000000000002";

/// Precompiles the package that holds the kernels, and returns it for the image to load after
/// `packages`. An image is of use without it, so a failure does not end the build.
pub(crate) fn run(
    build: &Build<'_>,
    attempt: &Attempt,
    packages: &[Package],
    trace: &Trace,
) -> Result<Option<Package>> {
    let has_kernels = trace.launched_kernels().or(trace.common_kernels()).is_some();
    // Reading Julia's serialised form can run code, so a second builder takes none from the first.
    let (Some(gpu), true) = (&trace.gpu, has_kernels && !build.job.options.second_opinion) else {
        return Ok(None);
    };
    build.phase("kernels");
    let Some(tables) = compile(build, attempt, packages, trace, gpu)? else { return Ok(None) };

    let role = Role::Kernels(attempt);
    // Julia cannot tell that an earlier cache is of other kernels.
    let depot = &build.depots(role)?[0];
    files::remove_tree(&cache_folder(depot, build.toolchain.series(), KERNELS_PACKAGE))?;
    let request = Kernels { packages, tables };
    let (process, _) = build.julia(role, attempt.backend)?.on_baseline_cpu().ask(&request)?;
    let has_passed = process.failure(DefaultCauses::JULIA).is_none();
    Ok(has_passed.then(|| Package::named(KERNELS_PACKAGE, UUID)))
}

/// Returns the files of the machine code, unless that failed. Each is from a process of its own.
fn compile(
    build: &Build<'_>,
    attempt: &Attempt,
    packages: &[Package],
    trace: &Trace,
    gpu: &GpuTrace,
) -> Result<Option<Vec<ProgramPath>>> {
    let job = build.job;
    let wanted = job.options.gpu_capabilities.as_deref();
    let shares = share_count(gpu.kernels_launched.unwrap_or(0) as usize);
    let mut work = Vec::new();
    for share in 1..=shares {
        let folder = build.workspace.file(&format!("kernels-{share}"));
        fs::create_dir_all(&folder)?;
        let request = CompileKernels {
            packages,
            launched: trace.launched_kernels().map(|file| build.program_path(&file)),
            common: trace.common_kernels().map(|file| build.program_path(&file)),
            capabilities: cuda::capabilities_to_compile_for(
                job.target.cuda,
                wanted,
                gpu.capability,
            ),
            share,
            shares,
            output: build.program_path(&folder.join("table.jls")),
        };
        let mut julia = build.julia(Role::Kernels(attempt), attempt.backend)?.on_baseline_cpu();
        // A process with a second thread cannot be recorded.
        julia.command.arg("--threads=1");
        julia.sandbox.hide_gpus();
        // In a recorded build they all draw the same names for temporary files.
        julia.sandbox.set_temporary(&folder);
        work.push((julia, folder, request));
    }

    let pool = ThreadPoolBuilder::new().num_threads(attempt.threads).build();
    pool.map_err(io::Error::other)?.install(|| {
        let tables = work.into_par_iter().map(|(julia, folder, request)| {
            let (process, _) = julia.ask_in(&folder, &request)?;
            Ok(process.failure(DefaultCauses::JULIA).is_none().then_some(request.output))
        });
        tables.collect()
    })
}

/// How many processes compile the kernels. A recorded build's bytes may depend on that, so the machine
/// has no say. Each takes as long to start as to compile some ten kernels.
fn share_count(launched: usize) -> usize {
    const FOR_COMMON_OPERATIONS: usize = 4;
    const KERNELS_IN_SHARE: usize = 32;
    (FOR_COMMON_OPERATIONS + launched / KERNELS_IN_SHARE).min(8)
}

/// What the record says of the kernels. `None` if the workload launched none.
pub(crate) fn count(trace: &Trace, in_image: ShippedKernels) -> Option<record::Kernels> {
    let ShippedKernels { shipped, capabilities } = in_image;
    let launched = trace.gpu.as_ref()?.kernels_launched.unwrap_or(shipped);
    (launched > 0).then_some(record::Kernels { launched, shipped, capabilities })
}

/// The warning for an image that has none of the kernels that were launched.
pub(crate) fn none_shipped(
    build: &Build<'_>,
    backend: Backend,
    trace: &Trace,
    kernels: &record::Kernels,
) -> Option<Finding> {
    let reason = if backend != Backend::Chained || !build.toolchain.series().can_ship_kernels {
        "Only a chained image on Julia 1.12 or later can hold kernels."
    } else if build.job.options.second_opinion {
        "With `second_opinion`, an image holds no kernels."
    } else if trace.common_kernels().is_none() && trace.launched_kernels().is_none() {
        "jlkiln does not know how this version of CUDA.jl keeps its kernels."
    } else if trace.launched_kernels().is_none() {
        "The workload itself defines each of them, or one of its argument types."
    } else {
        "The phase `kernels` of the build's log says why."
    };
    let message = format!("Kernels launched: {}. None is shipped. {reason}", kernels.launched);
    (kernels.shipped == 0)
        .then(|| CauseId::KernelsNotShipped.finding().saying(message).into_warning())
}
