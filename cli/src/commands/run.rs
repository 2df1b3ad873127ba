use std::path::PathBuf;

use jlkiln_agent::pipeline::key_guard::KeyGuard;
use jlkiln_agent::pipeline::{self, LocalRequest};
use jlkiln_agent::project::Project;
use jlkiln_runner::{Result, host};

use crate::args::PatienceArg;
use crate::args::orders::{ArtifactArg, ReuseArgs};
use crate::args::stores::WriteArgs;
use crate::exit::ExitCode;
use crate::output::conclusion::{self, Conclusion};
use crate::output::{self, Output};
use crate::{github, signals};

/// Build, check and publish every cell that this machine can serve
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    artifact: ArtifactArg,
    #[command(flatten)]
    store: WriteArgs,
    #[command(flatten)]
    reuse: ReuseArgs,
    /// Only build and check. This needs no store and no key, and writes no jlkiln.lock
    #[arg(long, conflicts_with = "github")]
    no_publish: bool,
    /// Replace another project's artifacts of the same names in the store, with their history
    #[arg(long)]
    take_over: bool,
    /// Fail if any cell stays untested
    #[arg(long)]
    require_all: bool,
    /// A root file system of another distribution, to serve its cells too. May be repeated
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,
    #[command(flatten)]
    patience: PatienceArg,
    #[command(flatten)]
    github: github::Flag,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let project = Project::open(&args.dir)?;
    let mut context = output.context()?;
    args.patience.apply(&mut context);
    context.takes_over_names = args.take_over;
    context.shares_caches = !github::is_shared_runner();
    signals::cancel_on_interrupt(&context)?;
    let request = LocalRequest {
        project: &project,
        artifacts: &args.artifact.choose(&project)?,
        hosts: &host::hosts(&args.root)?,
        options: args.reuse.options(),
    };
    if args.no_publish {
        args.store.hide_key(&mut context);
        let summary = pipeline::run_unpublished(&context, request)?;
        let logs = context.home.kept_logs().display().to_string();
        output.data(&summary, || output.jobs(&summary, &logs) + &output::cells(&summary));
        return Ok(conclusion::show_errors(output, &summary, Some(&project), args.require_all));
    }

    let workflow = args.github.workflow_to_build()?;
    let mut key_guard = KeyGuard::new(&context, args.store.key_file(&context))?;
    // A key that a runner made would be lost with the runner, and the store with it.
    let signed = args.store.open(&mut context, output, Some(&project), workflow.is_none())?;
    key_guard.close()?;
    let (summary, index) = pipeline::run(&context, request, &signed.publisher())?;
    let conclusion = Conclusion {
        signed: &signed,
        project: Some(&project),
        workflow: workflow.as_ref(),
        require_all: args.require_all,
    };
    conclusion.report(&context, output, summary, &index)
}
