use jlkiln_runner::Result;

use crate::exit::ExitCode;
use crate::output::Output;

/// Print the JSON schema of jlkiln.toml, for editors
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: &Args, output: &Output) -> Result<ExitCode> {
    let schema = jlkiln_matrix::config::schema();
    output.data(&schema, || format!("{schema:#}\n"));
    Ok(ExitCode::Success)
}
