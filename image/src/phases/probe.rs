//! Trying a chained image that has just been linked.

use std::path::Path;

use super::require_chain_step;
use crate::environment::{Build, Role};
use crate::plan::{Halt, NotChained};

/// Starts `image` as this processor runs it, and as the oldest one that it is meant for does.
pub(crate) fn run(build: &Build<'_>, image: &Path) -> Result<(), Halt> {
    build.phase("probe");
    for processor in ["native", build.job.options.cpu_baseline()] {
        let mut julia = build.process(Role::Tool, build.toolchain.julia())?.interpreted();
        julia.command.args(["-C", processor, "--sysimage"]).arg(image);
        julia.command.env("JLKILN_PROBE", build.programs.join("bin/probe.jl"));
        // The probe ends the process, so this is reached only if it never ran.
        julia.command.args(["--eval", "exit(1)"]);
        require_chain_step(&julia.run()?, NotChained::FailedProbe)?;
    }
    Ok(())
}
