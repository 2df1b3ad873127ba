use clap::CommandFactory;
use jlkiln_runner::Result;
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::Output;

/// Print a completion script for a shell
#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "jlkiln", &mut script);
    let script = String::from_utf8_lossy(&script);
    output.data(&json!({ "script": script }), || script.to_string());
    Ok(ExitCode::Success)
}
