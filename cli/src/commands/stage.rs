use jlkiln_agent::pipeline::Staging;
use jlkiln_agent::project::Project;
use jlkiln_dist::store::Store;
use jlkiln_runner::{Error, Result};
use serde_json::json;

use crate::args::orders;
use crate::exit::ExitCode;
use crate::output::{Output, columns};
use crate::{github, signals};

/// Resolve the project, and put its jobs in a staging store for other machines to run
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    order: orders::NewOrderArgs,
    #[command(flatten)]
    github: github::Flag,
    #[command(flatten)]
    cache: github::cache::Flag,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let project = Project::open(&args.order.dir)?;
    let mut context = output.context()?;
    let cache = args.cache.begin(&mut context);
    let workflow = args.github.workflow()?;
    signals::cancel_on_interrupt(&context)?;
    let store = args.order.store(&context, &project)?;
    let staging = Staging::shared(&context, &args.order.staging.location, Some(&store))?;
    if workflow.as_ref().is_some_and(github::Workflow::is_public) {
        refuse_private_artifacts(&project, &staging, &store)?;
    }
    let workflow = workflow.as_ref();
    let staged =
        args.order.stage(&context, &project, &staging, &store, workflow, workflow.is_some())?;
    if let Some(cache) = cache {
        cache.finish(&context, workflow, &staged.order);
    }
    if let Some(workflow) = workflow {
        let matrices = project
            .config
            .runners
            .matrices(&staged.order)
            .map_err(|error| Error::Usage(error.to_string()))?;
        workflow.set_output("builds", &json!(matrices.builds).to_string())?;
        workflow.set_output("checks", &json!(matrices.checks).to_string())?;
    }

    let order = &staged.order;
    let describe = |task| {
        let kind = if order.cell(task).is_some() { "check" } else { "build" };
        [task.to_string(), kind.into(), order.system(task).to_string(), order.describe(task)]
    };
    let rows: Vec<[String; 4]> = order.tasks().into_iter().map(describe).collect();
    let tasks = rows.iter().map(
        |[task, kind, os, name]| json!({ "task": task, "type": kind, "os": os, "name": name }),
    );
    output.data(&json!({ "order": staged.id, "tasks": tasks.collect::<Vec<_>>() }), || {
        let naming = args.order.naming(&staged);
        let publish = args.order.publish_command(&staged);
        if rows.is_empty() {
            return format!("There is nothing to build or check.\nNext:  {publish}\n");
        }
        let table = columns(["Task", "Type", "System", "Job"], &rows);
        format!("{table}\nNext:  jlkiln job TASK {naming}\n       {publish}\n")
    });
    Ok(ExitCode::Success)
}

/// A staging folder travels from job to job as workflow artifacts, which anyone can download from a
/// public repository.
fn refuse_private_artifacts(project: &Project, staging: &Staging<'_>, store: &Store) -> Result<()> {
    let private = &project.config.files.private_packages;
    if private.is_empty() || staging.store.local_path().is_none() || store.is_always_public() {
        return Ok(());
    }
    Err(Error::Usage(format!(
        "this repository is public, so anyone could download the private {} from its workflow \
         artifacts. Set the variable JLKILN_STAGING to a private bucket.",
        private.join(" and ")
    )))
}
