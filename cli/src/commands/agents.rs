use std::time::Instant;

use jlkiln_agent::Result;
use jlkiln_agent::queue::roll::Card;
use jlkiln_agent::queue::submit::ping;
use serde_json::json;

use crate::failure::Code;
use crate::output::{Output, columns, optional};
use crate::progress::{duration, inert};
use crate::{queues, signals};

/// List the agents that take a repository's jobs, and what they are doing
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    queue: queues::Connection,
    /// Send this many empty jobs through the queue instead, and time them
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    ping: Option<u32>,
}

fn row(card: &Card) -> [String; 6] {
    let systems: Vec<String> = card.machines.iter().map(|machine| machine.os.to_string()).collect();
    let gpus: Vec<&str> =
        card.machines.iter().take(1).flat_map(|machine| &machine.gpus).map(|gpu| gpu.name.as_str()).collect();
    let mut doing: Vec<String> =
        card.jobs.iter().map(|job| format!("{} ({}, {})", job.job, job.phase, duration(job.seconds as f64))).collect();
    doing.extend(card.draining.then(|| "draining".into()));
    let doing = if doing.is_empty() { "idle".into() } else { doing.join("; ") };
    let driver = optional(card.machines.first().and_then(|machine| machine.driver.as_ref()));
    [card.name.clone(), card.version.clone(), systems.join(", "), gpus.join(", "), driver, doing]
        .map(|text| inert(&text))
}

pub fn run(args: &Args, output: &Output) -> Result<Code> {
    let mut context = output.context()?;
    signals::cancel_on_interrupt(&context)?;
    let (queue, terms) = args.queue.open(&mut context)?;
    if let Some(sent) = args.ping.map(|count| count as usize) {
        let started = Instant::now();
        let agents = ping(&context, &queue, sent, &terms)?;
        let (answered, seconds) = (agents.values().sum::<usize>(), started.elapsed().as_secs_f64());
        output.data(&json!({ "sent": sent, "answered": answered, "seconds": seconds, "agents": agents }), || {
            format!("{} agents answered {answered} of {sent} jobs in {}.\n", agents.len(), duration(seconds))
        });
        return Ok(Code::negative_if(answered < sent));
    }
    let cards = queue.call_roll(&terms.repository)?;
    output.data(&json!({ "agents": cards }), || {
        let table = columns(
            ["Agent", "Version", "System", "GPUs", "Driver", "Doing"],
            &cards.iter().map(row).collect::<Vec<_>>(),
        );
        if cards.is_empty() { format!("No agent takes jobs for {}.\n", terms.repository) } else { table }
    });
    Ok(Code::Success)
}
