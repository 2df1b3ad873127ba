use std::time::Instant;

use jlkiln_agent::queue::AgentInfo;
use jlkiln_agent::queue::submit::ping;
use jlkiln_runner::Result;
use serde_json::json;

use crate::args::queue::QueueArgs;
use crate::exit::ExitCode;
use crate::output::progress::{duration, inert};
use crate::output::{Output, columns, optional};
use crate::signals;

/// List the agents that take a repository's jobs, and what they are doing
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    queue: QueueArgs,
    /// Send this many empty jobs through the queue instead, and time them
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    ping: Option<u32>,
}

fn row(agent: &AgentInfo) -> [String; 6] {
    let systems: Vec<String> =
        agent.machines.iter().map(|machine| machine.os.to_string()).collect();
    let gpus: Vec<&str> = agent
        .machines
        .iter()
        .take(1)
        .flat_map(|machine| &machine.gpus)
        .map(|gpu| gpu.name.as_str())
        .collect();
    let mut doing: Vec<String> = agent
        .jobs
        .iter()
        .map(|job| format!("{} ({}, {})", job.job, job.phase, duration(job.seconds as f64)))
        .collect();
    doing.extend(agent.draining.then(|| "draining".into()));
    let doing = if doing.is_empty() { "idle".into() } else { doing.join("; ") };
    let driver = optional(agent.machines.first().and_then(|machine| machine.driver.as_ref()));
    [agent.name.clone(), agent.version.clone(), systems.join(", "), gpus.join(", "), driver, doing]
        .map(|text| inert(&text))
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let mut context = output.context()?;
    signals::cancel_on_interrupt(&context)?;
    let (queue, options) = args.queue.open(&mut context)?;
    if let Some(sent) = args.ping.map(|count| count as usize) {
        let started = Instant::now();
        let agents = ping(&context, &queue, sent, &options)?;
        let answered = agents.values().sum::<usize>();
        let seconds = started.elapsed().as_secs_f64();
        let value =
            json!({ "sent": sent, "answered": answered, "seconds": seconds, "agents": agents });
        output.data(&value, || {
            format!(
                "{} agents answered {answered} of {sent} jobs in {}.\n",
                agents.len(),
                duration(seconds)
            )
        });
        return Ok(ExitCode::negative_if(answered < sent));
    }
    let agents = queue.discover_agents(&options.repository)?;
    output.data(&json!({ "agents": agents }), || {
        let table = columns(
            ["Agent", "Version", "System", "GPUs", "Driver", "Doing"],
            &agents.iter().map(row).collect::<Vec<_>>(),
        );
        if agents.is_empty() {
            format!("No agent takes jobs for {}.\n", options.repository)
        } else {
            table
        }
    });
    Ok(ExitCode::Success)
}
