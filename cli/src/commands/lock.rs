use std::path::PathBuf;

use jlkiln_agent::project::Project;
use jlkiln_agent::project::lock::{Locked, Mode};
use jlkiln_matrix::Finding;
use jlkiln_matrix::plan::Target;
use jlkiln_runner::{Result, host};
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::Output;
use crate::signals;

/// Pin each Julia, and the manifest for each Julia and toolkit, in jlkiln.lock
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Take the newest Julia patch releases and package versions that the project allows
    #[arg(long, conflicts_with = "locked")]
    update: bool,
    /// Change nothing, and fail if the lock is out of date
    #[arg(long, visible_alias = "check")]
    locked: bool,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let project = Project::open(&args.dir)?;
    let context = output.context()?;
    signals::cancel_on_interrupt(&context)?;
    let plan = project.plan()?;
    // A platform that has no pin at all may be one that cannot be pinned from here, and is then no
    // drift.
    let pinned: Vec<_> = project
        .read_lock()?
        .unwrap_or_default()
        .julias
        .iter()
        .map(|julia| julia.pin.platform)
        .collect();
    let is_judged = |target: &&Target| {
        !args.locked || target.platform == host::PLATFORM || pinned.contains(&target.platform)
    };
    let targets: Vec<_> = plan.builds.iter().map(|build| &build.target).filter(is_judged).collect();
    let mode = if args.locked {
        Mode::Locked
    } else if args.update {
        Mode::Update
    } else {
        Mode::Keep
    };
    let mut locked = Locked::new(&context, &project, &targets, mode)?;
    if mode != Mode::Locked {
        locked.save(&project, &plan)?;
    }
    let failures =
        targets.iter().filter_map(|target| locked.get(target).ok()?.manifest.as_ref().err());
    let mut findings: Vec<Finding> =
        failures.flat_map(|failure| failure.findings.clone()).collect();
    findings.dedup();
    output.data(
        &json!({ "lock": project.lock_file(), "julia": locked.lock.julias, "findings": findings }),
        || {
            let pins = locked.lock.julias.iter().map(|julia| {
                format!(
                    "Julia {} on {} is {} from {}\n",
                    julia.request, julia.pin.platform, julia.pin.version, julia.pin.source
                )
            });
            output.findings(&findings) + &pins.collect::<String>()
        },
    );
    Ok(ExitCode::of_findings(&findings))
}
