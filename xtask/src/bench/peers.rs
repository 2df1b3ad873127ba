//! Running the tools that jlkiln is compared with: PackageCompiler and JuliaC.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use jlkiln_dist::files;

use super::measure::{Bench, named, once, processor_seconds};

/// The caller's Julia environment that has `tool`.
pub fn environment(tool: &str) -> Result<PathBuf> {
    named(&format!("BENCH_{}", tool.to_uppercase()), &format!("an environment that has {tool}"))
}

/// The Julia `program`, with a depot of the benchmark's own before those of the caller.
pub fn julia(bench: &Bench, program: &Path, project: &Path) -> Command {
    let others = std::env::var("JULIA_DEPOT_PATH").unwrap_or_default();
    let mut command = Command::new(program);
    command.arg(format!("--project={}", project.display())).env("JULIA_PKG_OFFLINE", "true");
    command.env("JULIA_DEPOT_PATH", format!("{}:{others}", bench.path("depot").display()));
    command
}

/// A Julia in `environment`, whose depot has nothing precompiled but what `tool` itself needs.
pub fn ready(bench: &Bench, program: &Path, environment: &Path, tool: &str) -> Result<Command> {
    files::remove_tree(&bench.path("depot"))?;
    let registry = "name = 'Empty'\nuuid = '00000000-0000-4000-8000-000000000001'\n[packages]\n";
    bench.write("depot/registries/Empty/Registry.toml", registry)?;
    let julia = || julia(bench, program, environment);
    // What a depot pays only once is not counted against the tool.
    once(julia().args(["-e", &format!("using {tool}")]))?;
    once(julia().args(["--pkgimages=no", "-e", "using Pkg"]))?;
    Ok(julia())
}

/// Prints and returns how many seconds the `build` of `tool` takes.
pub fn time(tool: &str, build: &mut Command) -> Result<f64> {
    let before = processor_seconds(libc::RUSAGE_CHILDREN);
    let seconds = once(build)?.seconds;
    let processor = processor_seconds(libc::RUSAGE_CHILDREN) - before;
    println!("  {tool}: {seconds:.0} s ({processor:.0} s of processor time)");
    Ok(seconds)
}
