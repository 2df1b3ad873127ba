use jlkiln_agent::pipeline::Staging;
use jlkiln_agent::project::Project;
use jlkiln_agent::queue::submit::submit;
use jlkiln_runner::Result;
use serde_json::json;

use crate::args::orders;
use crate::args::queue::QueueArgs;
use crate::exit::ExitCode;
use crate::github::{self, Workflow};
use crate::output::{self, Output, conclusion};
use crate::signals;

/// Stage the project, queue its jobs for agents, and wait for their results. Ctrl-C cancels them
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    order: orders::NewOrderArgs,
    #[command(flatten)]
    queue: QueueArgs,
    #[command(flatten)]
    github: github::Flag,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let project = Project::open(&args.order.dir)?;
    let mut context = output.context()?;
    let workflow = args.github.workflow()?;
    workflow.iter().try_for_each(Workflow::refuse_fork)?;
    signals::cancel_on_interrupt(&context)?;
    let (queue, options) = args.queue.open(&mut context)?;
    let store = args.order.store(&context, &project)?;
    let staging = Staging::shared(&context, &args.order.staging.location, Some(&store))?;
    let staged =
        args.order.stage(&context, &project, &staging, &store, workflow.as_ref(), false)?;
    let agents = submit(&context, &queue, &staged, &options)?;

    let summary = context.wait_out_outage(|| staged.summary())?;
    let mut value = json!(summary);
    value["order"] = json!(staged.id);
    value["agents"] = json!(agents);
    output.data(&value, || {
        let jobs = output.jobs(&summary, &staging.store.to_string());
        let next = args.order.publish_command(&staged);
        format!("{jobs}{}\nNext:  {next}\n", output::cells(&summary))
    });
    let code = conclusion::show_errors(output, &summary, Some(&project), false);
    // In a workflow, the job that publishes gives the verdict.
    Ok(if workflow.is_some() { ExitCode::Success } else { code })
}
