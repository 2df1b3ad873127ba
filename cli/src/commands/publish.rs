use std::path::PathBuf;

use jlkiln_agent::Result;
use jlkiln_agent::farm::Staged;
use jlkiln_agent::project::{Folder, Project};
use jlkiln_agent::staging::Staging;

use crate::ending::Ending;
use crate::failure::Code;
use crate::output::Output;
use crate::stores::Writing;
use crate::{github, orders};

/// Sign the results of a staged order into the store. It runs no Julia
#[derive(clap::Args)]
pub struct Args {
    /// The project, for its `[publish]` settings
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    order: orders::Existing,
    #[command(flatten)]
    store: Writing,
    /// Fail if any cell stays untested
    #[arg(long)]
    require_all: bool,
    #[command(flatten)]
    github: github::Flag,
}

pub fn run(args: &Args, output: &Output) -> Result<Code> {
    let (mut context, workflow) = (output.context()?, args.github.workflow()?);
    let project = Folder::find(&args.dir)?.map(|_| Project::open(&args.dir)).transpose()?;
    let mut owned = args.store.open(&mut context, output, project.as_ref(), workflow.is_none())?;
    let staging = Staging::shared(&context, &args.order.place.staging, Some(&owned.store))?;
    let staged = Staged::open(&staging, args.order.order)?;
    owned.name = staged.order.project.clone();
    let result = staged.publish(&context, &owned.publisher())?;
    let ending =
        Ending { owned: &owned, project: project.as_ref(), workflow: workflow.as_ref(), require_all: args.require_all };
    ending.conclude(&context, output, result)
}
