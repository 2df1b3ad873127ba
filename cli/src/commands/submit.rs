use jlkiln_agent::Result;
use jlkiln_agent::project::Project;
use jlkiln_agent::queue::submit::submit;
use jlkiln_agent::staging::Staging;
use jlkiln_agent::tally::Entry;
use jlkiln_matrix::plan::Cell;
use serde_json::json;

use crate::failure::Code;
use crate::github::{self, Workflow};
use crate::output::{Output, columns};
use crate::progress::inert;
use crate::{ending, orders, queues, signals};

/// Stage the project, queue its jobs for agents, and wait for their results. Ctrl-C cancels them
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    order: orders::New,
    #[command(flatten)]
    queue: queues::Connection,
    #[command(flatten)]
    github: github::Flag,
}

pub fn run(args: &Args, output: &Output) -> Result<Code> {
    let (project, mut context, workflow) =
        (Project::open(&args.order.dir)?, output.context()?, args.github.workflow()?);
    workflow.iter().try_for_each(Workflow::refuse_fork)?;
    signals::cancel_on_interrupt(&context)?;
    let (queue, terms) = args.queue.open(&mut context)?;
    let store = args.order.store(&context, &project)?;
    let staging = Staging::shared(&context, &args.order.place.staging, Some(&store))?;
    let staged = args.order.stage(&context, &project, (&staging, &store), workflow.as_ref())?;
    let agents = submit(&context, &queue, &staged, &terms)?;

    let summary = staged.summary()?;
    let mut value = json!(summary);
    (value["order"], value["agents"]) = (json!(staged.id), json!(agents));
    output.data(&value, || {
        let row = |entry: &Entry<Cell>| {
            [entry.subject.to_string(), entry.status.to_string(), inert(entry.reason.as_deref().unwrap_or_default())]
        };
        let table = columns(
            ["Cell", "Status", "Note"],
            &summary.checks.iter().chain(&summary.skipped).map(row).collect::<Vec<_>>(),
        );
        format!(
            "{}{table}\nNext:  {}\n",
            ending::findings(output, &summary, &staging.store),
            args.order.publish_command(&staged)
        )
    });
    summary.errors.iter().for_each(|error| output.progress.error(error));
    // In a workflow, the job that publishes gives the verdict.
    Ok(if workflow.is_some() { Code::Success } else { Code::of_summary(&summary) })
}
