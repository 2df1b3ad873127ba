use jlkiln_agent::install;
use jlkiln_runner::Result;
use serde_json::json;

use crate::args::images::ImageName;
use crate::exit::ExitCode;
use crate::output::Output;

/// Remove an installed image, with its launcher
#[derive(clap::Args)]
pub struct Args {
    /// With V, only that version, if `exec` fetched it beside the current one
    #[arg(value_name = "NAME[@V]")]
    image: ImageName,
    /// Remove it though it was started on another node of a cluster, and not seen to end
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let context = output.context()?;
    let ImageName { name, pin } = &args.image;
    let removed = match pin {
        Some(pin) => {
            install::uninstall_beside(&context, name, pin)?;
            format!("{name}@{pin}")
        }
        None => {
            install::uninstall(&context, name, args.force)?;
            name.clone()
        }
    };
    output.data(&json!({ "name": name }), || format!("{removed} is removed.\n"));
    Ok(ExitCode::Success)
}
