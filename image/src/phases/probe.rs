//! Trying an image that has just been linked. A probe runs before any package's `__init__`.

use std::path::Path;

use jlkiln_runner::Result;
use jlkiln_runner::process::DefaultCauses;

use super::require_chain_step;
use crate::environment::{Build, Process, Role};
use crate::plan::{Halt, NotChained};

/// Starts a chained image as this processor runs it, and as the oldest one that it is meant for does.
pub(crate) fn chain(build: &Build<'_>, image: &Path) -> Result<(), Halt> {
    build.phase("probe");
    for processor in ["native", build.job.options.cpu_baseline()] {
        let julia = probe(build, image, processor, "bin/probe.jl")?;
        require_chain_step(&julia.run()?, NotChained::FailedProbe)?;
    }
    Ok(())
}

/// Whether the image's heap is sound at its own address, and at another.
pub(crate) fn heap_works(build: &Build<'_>, image: &Path) -> Result<bool> {
    for variables in [None, Some(("JLKILN_RANDOM_HEAP", "1"))] {
        let mut julia = probe(build, image, "native", "bin/heap_probe.jl")?;
        julia.command.envs(variables);
        if julia.run()?.failure(DefaultCauses::JULIA).is_some() {
            return Ok(false);
        }
    }
    Ok(true)
}

fn probe<'a>(
    build: &'a Build<'_>,
    image: &Path,
    processor: &str,
    program: &str,
) -> Result<Process<'a>> {
    let mut julia = build.process(Role::Tool, build.toolchain.julia())?.interpreted();
    julia.command.args(["-C", processor, "--sysimage"]).arg(image);
    julia.command.env("JLKILN_PROBE", build.programs.join(program));
    // The probe ends the process, so this is reached only if it never ran.
    julia.command.args(["--eval", "exit(1)"]);
    Ok(julia)
}
