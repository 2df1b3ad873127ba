//! A whole image by way of PackageCompiler, which starts the same writer and then links with a C
//! compiler. On Windows it brings its own.

use std::process::Command;

use jlkiln_matrix::Finding;
use jlkiln_matrix::config::Backend;
use serde_json::json;

use super::Built;
use crate::Result;
use crate::job::build::compile::Compiler;
use crate::job::build::writer::Writer;
use crate::julia::drivers::Exchange;
use crate::julia::pkg;
use crate::julia::process::Stop;

pub(super) fn build(
    compiler: &mut Compiler<'_>,
    warnings: &mut Vec<Finding>,
) -> Result<Built, Stop> {
    let backend = Backend::PackageCompiler;
    let goal = super::goal(compiler.job);
    compiler.phase("precompile");
    compiler.precompile_by_loading(Compiler::julia_without_package_images)?;
    compiler.warm(Compiler::julia_without_package_images)?;
    let writer = Writer {
        command: command(compiler)?,
        packages: compiler.packages(backend),
        chain: None,
        shards: 1,
    };
    let scan = compiler.write(writer, goal)?.conclude(compiler, goal, warnings)?;
    Ok(Built { backend, fallback_reason: None, image: compiler.image(), donors: Vec::new(), scan })
}

fn command(compiler: &Compiler<'_>) -> Result<Command> {
    let Compiler { job, toolchain, workspace, .. } = compiler;
    let own_depot = pkg::empty_registry(&workspace.scratch())?;
    let request = json!({
        "project": workspace.bundle().join("project"),
        "depot_path": pkg::search_path(&workspace.depots()),
        "image": compiler.image(),
        "cpu_target": job.options.cpu_target,
        "flags": compiler.code_flags(),
    });
    let exchange = Exchange::new(&own_depot, &request)?;
    // It is used once, so precompiling it would cost more than it saves.
    let caches = if job.julia.version.series() >= (1, 11) { "existing" } else { "no" };
    let mut julia = toolchain.julia();
    julia.arg(format!("--compiled-modules={caches}"));
    julia.arg(compiler.driver("packagecompiler.jl")).arg(exchange.request);
    let [_, downloads] = workspace.depots();
    julia.env("JULIA_DEPOT_PATH", pkg::search_path(&[own_depot, downloads, toolchain.own_depot()]));
    julia.env("JULIA_PKG_OFFLINE", "true");
    Ok(julia)
}
