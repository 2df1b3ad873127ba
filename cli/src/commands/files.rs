use std::path::PathBuf;

use jlkiln_agent::project::Project;
use jlkiln_runner::Result;

use crate::exit::ExitCode;
use crate::output::Output;
use crate::output::progress::inert;

/// List the files and preferences that a build gets, and that are published with its image
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let context = output.context()?;
    let project = Project::open(&args.dir)?;
    let private = project.private_packages(&context)?;
    let inventory = project.inventory(&context, &private)?;
    output.data(&inventory, || {
        let preferences = inventory.preferences.iter().map(|name| format!("the preference {name}"));
        let lines = inventory.files.iter().cloned().chain(preferences);
        lines.map(|line| format!("{}\n", inert(&line))).collect()
    });
    for left_out in &inventory.left_out {
        context.warn(left_out);
    }
    if let Err(refusal) = private.require_consent(&project) {
        context.warn(refusal);
    }
    Ok(ExitCode::Success)
}
