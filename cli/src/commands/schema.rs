use jlkiln_agent::Result;

use crate::failure::Code;
use crate::output::Output;

/// Print the JSON schema of jlkiln.toml, for editors
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: &Args, output: &Output) -> Result<Code> {
    let schema = jlkiln_matrix::config::schema();
    output.data(&schema, || format!("{schema:#}\n"));
    Ok(Code::Success)
}
