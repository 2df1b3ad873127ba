//! A whole image: Julia's writer compiles all of Base and of the packages, and Julia's own linker
//! links it.

use jlkiln_matrix::Finding;
use jlkiln_matrix::config::Backend;

use super::Built;
use crate::job::build::compile::{Compiler, Goal, Writer};
use crate::job::build::leaks::Scan;
use crate::job::build::link;
use crate::julia::process::Stop;

pub(super) fn build(
    compiler: &mut Compiler<'_>,
    warnings: &mut Vec<Finding>,
) -> Result<Built, Stop> {
    let scan = write(compiler, super::goal(compiler.job), warnings)?;
    let image = compiler.image();
    compiler.link(&link::image(&compiler.toolchain, &compiler.objects(), &image))?;
    Ok(Built { backend: Backend::Native, fallback_reason: None, image, donors: Vec::new(), scan })
}

/// Precompiles, runs the workload, and takes the image process as far as `goal`.
pub(in crate::job::build) fn write(
    compiler: &mut Compiler<'_>,
    goal: Goal,
    findings: &mut Vec<Finding>,
) -> Result<Scan, Stop> {
    compiler.phase("precompile");
    compiler.warm(compiler.julia_without_package_images())?;
    let julia = compiler.julia_without_package_images();
    let command = compiler.image_writer(julia, &compiler.toolchain.stock_image(), goal);
    let writer = Writer { command, packages: compiler.packages(Backend::Native), chain: None };
    compiler.write(writer, goal)?.conclude(compiler, goal, findings)
}
