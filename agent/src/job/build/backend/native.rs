//! A whole image: Julia's writer compiles all of Base and of the packages, and Julia's own linker
//! links it.

use jlkiln_matrix::Finding;
use jlkiln_matrix::config::Backend;

use super::Built;
use crate::job::build::compile::{Compiler, PRECOMPILE_FALLBACK};
use crate::job::build::leaks::Scan;
use crate::job::build::writer::{Goal, Writer};
use crate::job::build::{link, precompile};
use crate::julia::drivers;
use crate::julia::process::Stop;

const SHARDS: usize = 8;
const TRIMMED_SHARDS: usize = 4;

pub(super) fn build(
    compiler: &mut Compiler<'_>,
    warnings: &mut Vec<Finding>,
) -> Result<Built, Stop> {
    let scan = write(compiler, super::goal(compiler.job), warnings)?;
    let image = compiler.image();
    let mut linker = link::image(&compiler.toolchain, &compiler.objects(), &image);
    // A trimmed image has no debug information for the stub to correct.
    if !compiler.job.options.trim && !drivers::STUB.is_empty() {
        linker.arg(compiler.write_stub()?);
    }
    compiler.link(&linker)?;
    Ok(Built { backend: Backend::Native, fallback_reason: None, image, donors: Vec::new(), scan })
}

/// Precompiles, runs the workload, and takes the image process as far as `goal`.
pub(in crate::job::build) fn write(
    compiler: &mut Compiler<'_>,
    goal: Goal,
    findings: &mut Vec<Finding>,
) -> Result<Scan, Stop> {
    compiler.phase("precompile");
    let packages = compiler.packages(Backend::Native);
    if compiler.reproduction.is_some() && goal.writes_image() {
        let julia = compiler.julia_without_package_images();
        let (step, _) = precompile::run(compiler, julia, &packages, None)?;
        step.require_success(PRECOMPILE_FALLBACK)?;
    } else {
        compiler.precompile_by_loading(Compiler::julia_without_package_images)?;
    }
    compiler.warm(Compiler::julia_without_package_images)?;
    let julia = compiler.julia_without_package_images();
    let command = compiler.image_writer(julia, &compiler.toolchain.stock_image(), goal);
    let shards = if compiler.job.options.trim { TRIMMED_SHARDS } else { SHARDS };
    let writer = Writer { command, packages, chain: None, shards };
    compiler.write(writer, goal)?.conclude(compiler, goal, findings)
}
