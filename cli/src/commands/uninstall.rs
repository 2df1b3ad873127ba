use jlkiln_agent::install;
use jlkiln_runner::Result;
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::Output;

/// Remove an installed image, with its launcher
#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// Remove it though it was started on another node of a cluster, and not seen to end
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    install::uninstall(&output.context()?, &args.name, args.force)?;
    output.data(&json!({ "name": args.name }), || format!("{} is removed.\n", args.name));
    Ok(ExitCode::Success)
}
