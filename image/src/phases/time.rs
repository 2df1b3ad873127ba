//! Timing how much sooner the packages are ready with the image than without.
//!
//! The build does this and not the check, since only the build has the packages precompiled.

use std::time::Duration;

use jlkiln_matrix::config::Backend;
use jlkiln_matrix::record::Startup;
use jlkiln_runner::Result;
use jlkiln_supervise::Ending;

use crate::bundle::Linked;
use crate::environment::{Build, Process, Role};

/// The figure is not worth a longer wait.
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// `None` if the image or stock Julia did not start. Only a chained build has the package images
/// that make the comparison fair.
pub(crate) fn run(build: &Build<'_>, linked: &Linked) -> Result<Option<Startup>> {
    if linked.backend != Backend::Chained {
        return Ok(None);
    }
    build.phase("time");
    let stock = build.julia(Role::Run, linked.backend)?.on_baseline_cpu();
    let mut with_image = build.julia(Role::Run, linked.backend)?;
    with_image.command.arg("--sysimage").arg(&linked.image);
    let stock = seconds_to_load(build, stock)?;
    let image = seconds_to_load(build, with_image)?;
    Ok(image.zip(stock).map(|(image, stock)| Startup { image, stock }))
}

fn seconds_to_load(build: &Build<'_>, mut julia: Process<'_>) -> Result<Option<f64>> {
    julia.command.arg(build.programs.join("bin/load.jl"));
    for package in &build.job.roots {
        julia.command.args([&package.uuid, &package.name]);
    }
    julia.time_limit = Some(TIME_LIMIT);
    let report = julia.run()?.report;
    let has_loaded = matches!(report.ending, Ending::Exited(0));
    Ok(has_loaded.then(|| report.elapsed.as_millis() as f64 / 1000.0))
}
