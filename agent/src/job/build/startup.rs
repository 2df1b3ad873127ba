//! Timing how much sooner the packages are ready with the image than without.
//!
//! The build does this and not the check, since only the build has the packages precompiled.

use std::process::Command;
use std::time::Duration;

use jlkiln_matrix::config::Backend;
use jlkiln_matrix::record::Startup;
use jlkiln_supervise::Ending;

use super::backend::{Built, chained};
use super::compile::Compiler;
use crate::Result;

/// The figure is not worth a longer wait.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// Its arguments are each package's UUID and name.
const LOAD: &str =
    "for at in 1:2:length(ARGS) Base.require(Base.PkgId(Base.UUID(ARGS[at]), ARGS[at + 1])) end";

/// `None` if either did not start. Only a chained build has the package images that make the
/// comparison fair.
pub(super) fn measure(compiler: &mut Compiler<'_>, built: &Built) -> Result<Option<Startup>> {
    if built.backend != Backend::Chained {
        return Ok(None);
    }
    compiler.phase("time");
    let mut stock = chained::julia(compiler);
    stock.args(["-C", compiler.job.options.cpu_baseline()]);
    let mut with_image = chained::julia(compiler);
    with_image.arg("--sysimage").arg(&built.image);
    let stock = seconds_to_load(compiler, stock)?;
    let image = seconds_to_load(compiler, with_image)?;
    Ok(image.zip(stock).map(|(image, stock)| Startup { image, stock }))
}

fn seconds_to_load(compiler: &mut Compiler<'_>, mut julia: Command) -> Result<Option<f64>> {
    let workspace = compiler.workspace;
    compiler.replace_depot(&mut julia, &[workspace.side_depot(), workspace.compiled()]);
    julia.args(["--eval", LOAD, "--"]);
    for package in &compiler.job.roots {
        julia.args([&package.uuid, &package.name]);
    }
    let report = compiler.run_for(TIME_LIMIT, &julia)?.report;
    let has_loaded = matches!(report.ending, Ending::Exited(0));
    Ok(has_loaded.then(|| report.elapsed.as_millis() as f64 / 1000.0))
}
