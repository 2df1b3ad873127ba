use std::path::PathBuf;

use jlkiln_agent::pipeline::{StagedOrder, Staging};
use jlkiln_dist::store::layout;
use jlkiln_matrix::Status;
use jlkiln_matrix::order::{Answer, Task};
use jlkiln_runner::host::{self, Host};
use jlkiln_runner::{Context, Result};
use serde_json::json;

use crate::args::{PatienceArg, orders};
use crate::exit::ExitCode;
use crate::output::Output;
use crate::{github, signals};

/// Run builds or checks of a staged order on this machine, and leave the results in staging
#[derive(clap::Args)]
pub struct Args {
    /// As `stage` lists them: 3 is the third build, 3.2 its second check, and 3.again its second
    /// opinion
    #[arg(required = true, value_name = "TASK")]
    tasks: Vec<Task>,
    #[command(flatten)]
    order: orders::OrderArgs,
    /// A root file system of another distribution, to serve its cells too. May be repeated
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,
    /// Also leave the results here, to be merged into another copy of a staging folder
    #[arg(long, value_name = "DIR")]
    results: Option<PathBuf>,
    #[command(flatten)]
    patience: PatienceArg,
    #[command(flatten)]
    github: github::Flag,
    #[command(flatten)]
    cache: github::cache::Flag,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let mut context = output.context()?;
    args.patience.apply(&mut context);
    let hosts = host::hosts(&args.root)?;
    let workflow = args.github.workflow_to_build()?;
    let cache = args.cache.begin(&mut context);
    signals::cancel_on_interrupt(&context)?;
    let location = &args.order.staging.location;
    let order = Staging::shared(&context, location, None)?.order(args.order.order)?;
    let published = order.readable_store.as_ref().map(|it| context.open_store(it)).transpose()?;
    let mut staging = Staging::shared(&context, location, published.as_ref())?;
    if let Some(folder) = &args.results {
        staging.copy_results_to(folder)?;
    }
    let staged = StagedOrder { staging: &staging, id: args.order.order, order };
    let code = work(&context, &staged, &args.tasks, &hosts, output);
    if let Some(cache) = cache {
        cache.finish(&context, workflow.as_ref(), &staged.order);
    }
    code
}

fn work(
    context: &Context,
    staged: &StagedOrder<'_>,
    tasks: &[Task],
    hosts: &[Host],
    output: &Output,
) -> Result<ExitCode> {
    let staging = staged.staging;
    let mut code = ExitCode::Success;
    let mut jobs = Vec::new();
    let mut text = String::new();
    for &task in tasks {
        let (status, findings, reason) = match staged.work(context, task, hosts)? {
            Answer::Ran(digest) => {
                let record = context.wait_out_outage(|| staging.record(digest))?;
                code = code.max(ExitCode::negative_if(record.status.is_negative()));
                text += &format!(
                    "{}Log: {}/{}\n",
                    output.findings(&record.findings),
                    staging.store,
                    layout::log(record.log.sha256)
                );
                (record.status, record.findings, None)
            }
            Answer::Untested(reason) => {
                output
                    .progress
                    .say("Skipped", format_args!("{}: {reason}", staged.order.describe(task)));
                (Status::Untested, Vec::new(), Some(reason))
            }
            Answer::Broken(reason) => {
                code = ExitCode::Infrastructure;
                output.progress.error(&format!("{}: {reason}", staged.order.describe(task)));
                (Status::Untested, Vec::new(), Some(reason))
            }
        };
        let job = json!({ "task": task, "status": status, "findings": findings, "reason": reason });
        jobs.push(job);
    }
    output.data(&json!({ "jobs": jobs }), || text);
    Ok(code)
}
