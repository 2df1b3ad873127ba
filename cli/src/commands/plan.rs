use std::path::PathBuf;

use jlkiln_agent::project::{self, Project};
use jlkiln_matrix::plan::Cell;
use jlkiln_runner::Result;

use crate::exit::ExitCode;
use crate::output::{Output, columns, optional};

/// Show the builds, checks and dropped cells. Needs no Julia and no network
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let plan = match project::read_config(&args.dir)? {
        Some((config, _)) => project::plan(&config)?,
        None => Project::open(&args.dir)?.plan()?,
    };
    if plan.builds.iter().all(|build| build.target.cuda.is_none())
        && let Some(how) = Project::open(&args.dir).ok().and_then(|project| project.cuda_use())
    {
        output.context()?.warn(format_args!(
            "{how}, and the matrix names no toolkit. For images that use a GPU, \
             add `cuda = [\"12.9\"]` under `[matrix]`."
        ));
    }
    output.data(&plan, || {
        let row = |cell: &Cell, fate: String| {
            let Cell { artifact, os, julia, cuda, driver } = cell;
            [
                artifact.clone(),
                os.to_string(),
                julia.to_string(),
                optional(*cuda),
                optional(driver.as_ref()),
                fate,
            ]
        };
        let checked = plan.checks.iter().map(|check| {
            row(
                &check.cell,
                format!("build {} on {}", check.build + 1, plan.builds[check.build].os),
            )
        });
        let dropped = plan
            .skipped
            .iter()
            .map(|skipped| row(&skipped.cell, format!("dropped: {}", skipped.reason)));
        let table = columns(
            ["Artifact", "System", "Julia", "CUDA", "Driver", "Image"],
            &checked.chain(dropped).collect::<Vec<_>>(),
        );
        format!(
            "{table}\nBuilds: {}. Checks: {}. Dropped: {}.\n",
            plan.builds.len(),
            plan.checks.len(),
            plan.skipped.len()
        )
    });
    Ok(ExitCode::Success)
}
