use std::path::PathBuf;

use jlkiln_agent::{Result, worker};
use serde_json::json;

use crate::failure::Code;
use crate::output::Output;
use crate::signals;

/// Take jobs from a queue until told to stop. SIGTERM or Ctrl-C lets the running ones finish first
#[derive(clap::Args)]
pub struct Args {
    /// The agent's config, as in deploy/agent.toml
    #[arg(long, value_name = "FILE", env = "JLKILN_AGENT_CONFIG")]
    config: PathBuf,
}

pub fn run(args: &Args, output: &Output) -> Result<Code> {
    let (config, mut context) = (worker::Config::load(&args.config)?, output.context()?);
    context.secret_files.extend(config.secret_files());
    context.cache_gb = config.cache_gb.unwrap_or(context.cache_gb);
    worker::run(&context, &config, &signals::drain_on_interrupt(&context)?)?;
    output.data(&json!({ "stopped": true }), String::new);
    Ok(Code::Success)
}
