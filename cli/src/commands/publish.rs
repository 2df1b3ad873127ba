use std::path::PathBuf;

use jlkiln_agent::pipeline::{StagedOrder, Staging};
use jlkiln_agent::project::{Folder, Project};
use jlkiln_runner::Result;

use crate::args::stores::WriteArgs;
use crate::args::{PatienceArg, orders};
use crate::exit::ExitCode;
use crate::github;
use crate::output::Output;
use crate::output::conclusion::Conclusion;

/// Sign the results of a staged order into the store. It runs no Julia
#[derive(clap::Args)]
pub struct Args {
    /// The project, for its `[publish]` settings
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    order: orders::OrderArgs,
    #[command(flatten)]
    store: WriteArgs,
    /// Replace another project's artifacts of the same names in the store, with their history
    #[arg(long)]
    take_over: bool,
    /// Fail if any cell stays untested
    #[arg(long)]
    require_all: bool,
    #[command(flatten)]
    patience: PatienceArg,
    #[command(flatten)]
    github: github::Flag,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let mut context = output.context()?;
    args.patience.apply(&mut context);
    context.takes_over_names = args.take_over;
    let workflow = args.github.workflow()?;
    let project = match Folder::find(&args.dir)? {
        Some(_) => Some(Project::open(&args.dir)?),
        None => None,
    };
    let mut signed = args.store.open(&mut context, output, project.as_ref(), workflow.is_none())?;
    let staging = Staging::shared(&context, &args.order.staging.location, Some(&signed.store))?;
    let staged = StagedOrder::open(&staging, args.order.order)?;
    signed.name = staged.order.project.clone();
    let (summary, index) = staged.publish(&context, &signed.publisher())?;
    let conclusion = Conclusion {
        signed: &signed,
        project: project.as_ref(),
        workflow: workflow.as_ref(),
        require_all: args.require_all,
    };
    conclusion.report(&context, output, summary, &index)
}
