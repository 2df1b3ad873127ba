use std::path::PathBuf;

use jlkiln_agent::pipeline::{StagedOrder, Staging};
use jlkiln_dist::store::layout;
use jlkiln_matrix::Status;
use jlkiln_matrix::order::{Answer, Task};
use jlkiln_runner::{Result, host};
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
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let mut context = output.context()?;
    args.patience.apply(&mut context);
    let hosts = host::hosts(&args.root)?;
    args.github.workflow_to_build()?;
    signals::cancel_on_interrupt(&context)?;
    let mut staging = Staging::shared(&context, &args.order.staging.location, None)?;
    if let Some(folder) = &args.results {
        staging.copy_results_to(folder)?;
    }
    let staged = StagedOrder::open(&staging, args.order.order)?;

    let mut code = ExitCode::Success;
    let mut jobs = Vec::new();
    let mut text = String::new();
    for &task in &args.tasks {
        let (status, findings, reason) = match staged.work(&context, task, &hosts)? {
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
