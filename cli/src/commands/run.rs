use std::path::PathBuf;

use jlkiln_agent::project::Project;
use jlkiln_agent::{Result, pipeline, probe};

use crate::ending::Ending;
use crate::failure::Code;
use crate::orders::Freshness;
use crate::output::Output;
use crate::stores::Writing;
use crate::{github, signals};

/// Build, check and publish every cell that this machine can serve
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    store: Writing,
    #[command(flatten)]
    freshness: Freshness,
    /// Fail if any cell stays untested
    #[arg(long)]
    require_all: bool,
    /// A root file system of another distribution, to serve its cells too. May be repeated
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,
    #[command(flatten)]
    github: github::Flag,
}

pub fn run(args: &Args, output: &Output) -> Result<Code> {
    let (project, mut context) = (Project::open(&args.dir)?, output.context()?);
    signals::cancel_on_interrupt(&context)?;
    let (hosts, workflow) = (probe::hosts(&args.root)?, args.github.workflow_to_build()?);
    // A runner builds for whichever repository asks.
    context.shares_caches = !github::is_runner();
    // A key that a runner made would be lost with the runner, and the store with it.
    let owned = args.store.open(&mut context, output, Some(&project), workflow.is_none())?;
    let result = pipeline::run(&context, &project, &owned.publisher(), &hosts, args.freshness.options())?;
    let ending =
        Ending { owned: &owned, project: Some(&project), workflow: workflow.as_ref(), require_all: args.require_all };
    ending.conclude(&context, output, result)
}
