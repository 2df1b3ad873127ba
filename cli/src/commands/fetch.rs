use std::path::Path;

use jlkiln_agent::install::Fetched;
use jlkiln_dist::client::install::Place;
use jlkiln_runner::{Result, host};

use crate::args::images::ImageArgs;
use crate::exit::ExitCode;
use crate::github::{self, Workflow};
use crate::output::{Output, fetched};

/// Verify and install the image that fits this machine, with the Julia that it needs
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    wanted: ImageArgs,
    #[command(flatten)]
    github: github::Flag,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let name = &args.wanted.image.name;
    let workflow = args.github.workflow()?;
    let fetched = args.wanted.fetch(&output.context()?, Place::Current)?;
    output.show_fit(&fetched);
    if let Some(workflow) = workflow {
        set_outputs(&workflow, &fetched)?;
    }
    output.data(&fetched::to_json(name, &fetched), || {
        let mut text = fetched::describe(name, &fetched) + &format!("Next: jlkiln exec {name}\n");
        if let Some(launcher) = &fetched.launcher {
            let own_name = &fetched.receipt.bundle.name;
            let is_on_path = host::program(own_name).is_some();
            let command = if is_on_path { Path::new(own_name) } else { launcher };
            text += &format!("      or {}\n", command.display());
        }
        text
    });
    Ok(ExitCode::Success)
}

fn set_outputs(workflow: &Workflow, fetched: &Fetched) -> Result<()> {
    let Fetched { receipt, folder, launcher, .. } = fetched;
    let platform = receipt.bundle.julia.platform;
    workflow.set_output("path", &folder.to_string_lossy())?;
    workflow.set_output("digest", &receipt.archive.to_string())?;
    if let Some(julia) = &receipt.julia {
        workflow.set_output("sysimage", &folder.join(platform.image_path()).to_string_lossy())?;
        workflow
            .set_output("julia", &julia.prefix.join(platform.julia_path()).to_string_lossy())?;
    }
    launcher.as_deref().and_then(Path::parent).map_or(Ok(()), |folder| workflow.add_to_path(folder))
}
