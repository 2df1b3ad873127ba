//! A chained image: it borrows the machine code of Julia's own sysimage and of each package image,
//! and compiles only what is new. `julia/chained` has the drivers, and `embedded/stub` the start-up
//! code.

use std::path::PathBuf;
use std::process::Command;

use fs_err as fs;
use jlkiln_layout::Layout;
use jlkiln_matrix::config::{Backend, BuildOptions, Compile};
use jlkiln_matrix::lock::JuliaSource;
use jlkiln_matrix::os::Platform;
use jlkiln_matrix::project::Package;
use jlkiln_matrix::version::Version;
use jlkiln_matrix::{Finding, Status};
use serde_json::json;

use super::{Built, donors, native};
use crate::job::build::compile::{Compiler, INTERPRET, PRECOMPILE_FALLBACK};
use crate::job::build::leaks::Scan;
use crate::job::build::precompile::{self, Reply};
use crate::job::build::writer::{Goal, Writer};
use crate::job::build::{kernels, link};
use crate::julia::pkg;
use crate::julia::process::{Fallback, Step, Stop};
use crate::{Error, Result};

const SHARDS: usize = 4;

/// Why there is no chained image.
pub(super) enum Unchained {
    /// It was not tried. Each reason completes the sentence "It is not chained, because ...".
    Unsupported(String),
    /// This Julia is not as it was assumed to be.
    Failed { reason: String, evidence: String },
    /// A whole image would fare no better.
    Stopped(Stop),
}

impl From<Stop> for Unchained {
    fn from(stop: Stop) -> Self {
        Self::Stopped(stop)
    }
}

impl<E: Into<Error>> From<E> for Unchained {
    fn from(error: E) -> Self {
        Self::Stopped(Stop::Error(error.into()))
    }
}

pub(super) fn build(
    compiler: &mut Compiler<'_>,
    warnings: &mut Vec<Finding>,
) -> Result<Built, Unchained> {
    let layout =
        layout_for(&compiler.job.options, compiler.job.julia.platform, &compiler.job.julia.version)
            .map_err(Unchained::Unsupported)?;
    let goal = super::goal(compiler.job);
    if goal == Goal::Clean {
        // Whoever asks to fail on leaks means all that the packages have, and not only those that
        // are compiled here.
        native::write(compiler, Goal::CleanReport, warnings)?;
    }
    precompile(compiler, layout)?;
    compiler.phase("trace");
    compiler.warm(julia)?;
    let mut packages = compiler.packages(Backend::Chained);
    packages.extend(kernels::package(compiler, julia(compiler))?);
    let mut leaks = Vec::new();
    let scan = write(compiler, layout, packages, goal, &mut leaks)?;
    link(compiler, &scan)?;
    try_image(compiler)?;
    warnings.extend(leaks);
    let donors = scan.donors.iter().map(|donor| donor.copy.clone()).collect();
    Ok(Built {
        backend: Backend::Chained,
        fallback_reason: None,
        image: compiler.image(),
        donors,
        scan,
    })
}

/// The table for a Julia, or why such a build cannot be chained.
fn layout_for(
    options: &BuildOptions,
    platform: Platform,
    version: &Version,
) -> Result<&'static Layout, String> {
    if options.trim {
        return Err("a trimmed app must hold only the code that it uses".into());
    }
    if options.compile == Compile::All {
        return Err("`compile = \"all\"` asks for all code to be compiled again".into());
    }
    if platform != Platform::LinuxX64 {
        return Err("only images for x86-64 Linux can be chained".into());
    }
    Layout::of(version.series())
        .ok_or_else(|| format!("only Julia 1.10 and 1.12 can be chained, not {version}"))
}

/// A Julia that makes and loads package images for the image's CPU targets, and finds those that
/// came with it.
pub fn julia(compiler: &Compiler<'_>) -> Command {
    let [compiled, downloads] = compiler.workspace.depots();
    let mut julia = compiler.julia();
    julia.arg(format!("-O{}", compiler.job.options.optimize));
    let load_path =
        [compiler.workspace.bundle().join("project"), "@stdlib".into(), compiler.driver("kernels")];
    julia.env("JULIA_LOAD_PATH", pkg::search_path(&load_path));
    julia.env("JULIA_CPU_TARGET", &compiler.job.options.cpu_target);
    julia.env(
        "JULIA_DEPOT_PATH",
        pkg::search_path(&[compiled, downloads, compiler.toolchain.own_depot()]),
    );
    julia
}

/// Checks the layout against this Julia, and makes the packages' images.
fn precompile(compiler: &mut Compiler<'_>, layout: &Layout) -> Result<(), Unchained> {
    compiler.phase("precompile");
    let packages = compiler.packages(Backend::Chained);
    let (step, reply) = precompile::run(compiler, julia(compiler), &packages, Some(layout))?;
    match reply {
        None => Err(failed("this Julia could not be examined", &step)),
        Some(Reply { obstacle: Some(obstacle), .. }) => {
            let reason = format!("this Julia is not as jlkiln expects: {obstacle}");
            Err(Unchained::Failed { reason, evidence: obstacle })
        }
        Some(Reply { obstacle: None, .. }) => Ok(step.require_success(PRECOMPILE_FALLBACK)?),
    }
}

fn write(
    compiler: &mut Compiler<'_>,
    layout: &Layout,
    packages: Vec<Package>,
    goal: Goal,
    leaks: &mut Vec<Finding>,
) -> Result<Scan, Unchained> {
    let chain = json!({
        "layout": layout,
        "donor_folder": donors::FOLDER,
        "copy_stock": copies_stock_image(compiler),
    });
    let parent = parent_image(compiler, layout)?;
    let command = compiler.image_writer(julia(compiler), &parent, goal);
    let writer = Writer { command, packages, chain: Some(chain), shards: SHARDS };
    let written = compiler.write(writer, goal)?;
    // While the packages load, it is their code that runs.
    if written.step.phase.as_deref() != Some("load") {
        require_success("Julia could not write it", &written.step)?;
    }
    Ok(written.conclude(compiler, goal, leaks)?)
}

/// The image that the writer starts from.
fn parent_image(compiler: &mut Compiler<'_>, layout: &Layout) -> Result<PathBuf, Unchained> {
    let stock = compiler.toolchain.stock_image();
    if layout.incremental_option.is_none() {
        return Ok(stock);
    }
    let parent = compiler.file("parent.so");
    let mut linker = link::with_stub(
        &compiler.toolchain,
        &compiler.write_stub()?,
        "jlkiln_keep_machine_code",
        &parent,
    );
    let step = compiler.run(linker.arg(stock), &compiler.workspace.scratch())?;
    require_success("its start-up code could not be linked", &step)?;
    Ok(parent)
}

/// Links the new code with the stub, and puts the donors beside it.
fn link(compiler: &mut Compiler<'_>, scan: &Scan) -> Result<(), Unchained> {
    compiler.phase("link");
    let mut linker = link::with_stub(
        &compiler.toolchain,
        &compiler.write_stub()?,
        "jlkiln_attach_donors",
        &compiler.image(),
    );
    link::add_whole_archive(&mut linker, &compiler.objects());
    let step = compiler.run(&linker, &compiler.workspace.scratch())?;
    require_success("it could not be linked", &step)?;
    fs::remove_file(compiler.objects())?;
    for donor in &scan.donors {
        donors::copy(donor, &compiler.sandbox.aliases, &compiler.workspace.scratch())?;
    }
    Ok(())
}

/// Starts the image as this processor runs it, and as the oldest one that it is meant for does.
fn try_image(compiler: &mut Compiler<'_>) -> Result<(), Unchained> {
    compiler.phase("probe");
    for processor in ["native", compiler.job.options.cpu_baseline()] {
        let mut julia = compiler.toolchain.julia();
        julia.args([INTERPRET, "-C", processor, "--sysimage"]).arg(compiler.image());
        // The probe ends the process, so this is reached only if it never ran.
        julia.args(["--eval", "exit(1)"]).env("JLKILN_PROBE", compiler.driver("chained/probe.jl"));
        let step = compiler.run(&julia, &compiler.workspace.scratch())?;
        require_success("it failed its probe", &step)?;
    }
    Ok(())
}

fn failed(reason: &str, step: &Step) -> Unchained {
    Unchained::Failed { reason: reason.into(), evidence: step.excerpt.clone() }
}

/// A step that ran out of time or memory says nothing about the chain, and a whole image needs more
/// of both.
fn require_success(reason: &str, step: &Step) -> Result<(), Unchained> {
    match step.failure(Fallback::JULIA) {
        None => Ok(()),
        Some(failure) if failure.status == Status::Inconclusive => {
            Err(Stop::Failed(failure).into())
        }
        Some(_) => Err(failed(reason, step)),
    }
}

/// Whether the download has a copy of Julia's own sysimage. Only a Julia that jlkiln has downloaded
/// is known to have the same one on every machine.
pub(in crate::job::build) fn copies_stock_image(compiler: &Compiler<'_>) -> bool {
    let is_downloaded =
        compiler.toolchain.is_downloaded() && compiler.job.julia.source != JuliaSource::Installed;
    compiler.job.options.kind.carries_julia() || !is_downloaded
}

#[cfg(test)]
mod tests {
    use jlkiln_matrix::config::{Artifact, Kind};

    use super::*;

    #[test]
    fn only_two_series_on_one_platform_are_chained() {
        let outcome = |platform, minor| {
            let options = Artifact::new("it", Kind::Sysimage).build_options(platform);
            assert!(options.prefer_chained);
            layout_for(&options, platform, &Version::new(1, minor, 9)).map(|layout| layout.series)
        };
        assert_eq!(outcome(Platform::LinuxX64, 10), Ok((1, 10)));
        assert_eq!(outcome(Platform::LinuxX64, 12), Ok((1, 12)));
        assert!(outcome(Platform::LinuxX64, 11).unwrap_err().ends_with("not 1.11.9"));
        assert!(outcome(Platform::LinuxX64, 13).unwrap_err().ends_with("not 1.13.9"));
        assert!(outcome(Platform::WindowsX64, 12).unwrap_err().contains("x86-64 Linux"));
    }
}
