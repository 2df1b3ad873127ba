//! Timing how much sooner the packages are ready with the image than without.
//!
//! The build does this and not the check, since only the build has the packages precompiled.

use std::time::Duration;

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_matrix::Digest;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::record::Startup;
use jlkiln_matrix::record::input::BuildInput;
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
    let mut with_image = build.julia(Role::Run, linked.backend)?;
    with_image.command.arg("--sysimage").arg(&linked.image);
    let stock = stock_seconds(build)?;
    let image = seconds_to_load(build, with_image)?;
    Ok(image.zip(stock).map(|(image, stock)| Startup { image, stock }))
}

/// Stock Julia may take many seconds, nearly all for the dependencies. So it is timed again only when
/// something has changed other than the project's own sources.
fn stock_seconds(build: &Build<'_>) -> Result<Option<f64>> {
    let Build { job, workspace, .. } = build;
    let mut inputs = job.inputs.clone();
    inputs.remove(&BuildInput::Source(&job.origin.project).key());
    let note = workspace.path().join("stock-times").join(Digest::of_json(&inputs).short());
    if let Some(seconds) = fs::read_to_string(&note).ok().and_then(|text| text.parse().ok()) {
        return Ok(Some(seconds));
    }
    let stock = build.julia(Role::Run, Backend::Chained)?.on_baseline_cpu();
    let seconds = seconds_to_load(build, stock)?;
    if let Some(seconds) = seconds {
        files::replace(&note, seconds.to_string().as_bytes())?;
    }
    Ok(seconds)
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
