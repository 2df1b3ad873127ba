use std::path::PathBuf;
use std::time::Duration;

use jlkiln_agent::queue::agent::{self, Config};
use jlkiln_runner::{Context, Result};
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::{Output, log};
use crate::signals;

/// Take jobs from a queue until told to stop. SIGTERM or Ctrl-C lets the running ones finish first
#[derive(clap::Args)]
pub struct Args {
    /// The agent's config, as in deploy/agent.toml
    #[arg(long, value_name = "FILE", env = "JLKILN_AGENT_CONFIG")]
    config: PathBuf,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let config = Config::load(&args.config)?;
    let verbose = output.verbose;
    let mut context = Context::from_environment(move |event| log::record(event, verbose))?;
    context.secret_files.extend(config.secret_files());
    context.cache_gb = config.cache_gb.unwrap_or(context.cache_gb);
    context.patience = config.patience.map_or(context.patience, Duration::from_secs);
    agent::run(&context, &config, &signals::drain_on_interrupt(&context)?)?;
    output.data(&json!({ "stopped": true }), String::new);
    Ok(ExitCode::Success)
}
