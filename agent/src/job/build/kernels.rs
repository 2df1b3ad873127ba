//! Shipping the kernels that a workload launched. `julia/kernels` has the drivers.

use std::process::Command;

use jlkiln_dist::files;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::project::Package;
use serde_json::json;

use super::compile::Compiler;
use super::workload::KERNELS_FILE;
use super::workspace::cache_folder;
use crate::Result;
use crate::julia::process::Fallback;

const PACKAGE: (&str, &str) = ("JlkilnKernels", "6a6c6b69-6c6e-4000-8000-000000000002");

/// Has `julia` precompile the package that holds them, and returns it for the image to load. An image
/// is of use without it, so a failure is only logged.
pub(super) fn package(compiler: &mut Compiler<'_>, mut julia: Command) -> Result<Option<Package>> {
    let kernels = compiler.file(KERNELS_FILE);
    let Some(trace) = compiler.gpu.trace.as_ref().filter(|_| kernels.exists()) else {
        return Ok(None);
    };
    // They are machine code, which the second machine could only take on trust.
    if compiler.job.options.second_opinion {
        return Ok(None);
    }
    let request = json!({
        "packages": compiler.packages(Backend::Chained),
        "kernels": kernels,
        "same_inputs": trace.inputs == compiler.job.code_digest(),
    });
    compiler.phase("kernels");
    let scratch = compiler.workspace.scratch();
    julia.env("JLKILN_REQUEST", compiler.exchange(&request)?.request);
    julia.args(["-C", compiler.job.options.cpu_baseline()]);
    julia.arg(compiler.driver("kernels/precompile.jl"));
    // Julia cannot tell that an earlier cache is of other kernels.
    let depot = compiler.workspace.compiled();
    files::remove_tree(&cache_folder(&depot, &compiler.job.julia.version, PACKAGE.0))?;
    compiler.replace_depot(&mut julia, &[compiler.image_depot()]);
    compiler.set_threads(&mut julia, 1, 1);
    if compiler
        .run_in(&compiler.writer_sandbox(&compiler.unrecorded_conditions())?, &julia, &scratch)?
        .failure(Fallback::JULIA)
        .is_some()
    {
        compiler.log.line("The kernels are not shipped, and the build goes on.");
        return Ok(None);
    }
    Ok(Some(Package::stdlib(PACKAGE.0, PACKAGE.1)))
}
