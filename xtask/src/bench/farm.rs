//! Twenty agents and a NATS server with TLS, all on this machine.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jlkiln_testkit::nats::NatsServer;
use jlkiln_testkit::{Daemon, wait_until};

use super::images::json;
use super::measure::{Bench, peak_megabytes};

const AGENTS: usize = 20;
const JOBS: u64 = 2000;
const IDLE: Duration = Duration::from_secs(30);

fn processor_seconds(process: u32) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for thread in std::fs::read_dir(format!("/proc/{process}/task"))? {
        let counters = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        nanoseconds += counters.split(' ').next().unwrap_or_default().parse::<f64>()?;
    }
    Ok(nanoseconds / 1e9)
}

pub fn farm(bench: &Bench) -> Result<()> {
    let nats = NatsServer::new();
    let server = nats.process_id().context("NATS is not running")?;
    let ask = |options: &str| {
        json(&mut bench.jlkiln("home", format!("agents {} {options}", nats.arguments()).trim()))
    };
    let megabytes = |process: u32| peak_megabytes(&process.to_string()).unwrap_or(f64::NAN);
    let alone = megabytes(server);
    let mut agents = Vec::new();
    for name in (0..AGENTS).map(|number| format!("agent-{number}")) {
        bench.write(&format!("{name}.toml"), &nats.agent_config(&name, "staging", ""))?;
        agents
            .push(Daemon::start(&mut bench.jlkiln(&name, &format!("agent --config {name}.toml"))));
    }
    wait_until("the agents", || {
        ask("").is_ok_and(|reply| reply["agents"].as_array().is_some_and(|all| all.len() == AGENTS))
    });
    let largest = || agents.iter().map(|agent| megabytes(agent.0.id())).fold(0.0, f64::max);

    let before = processor_seconds(server)?;
    std::thread::sleep(IDLE);
    let share = 100.0 * (processor_seconds(server)? - before) / IDLE.as_secs_f64();
    println!("  an idle agent holds {:.0} MB (target: under 50 MB)", largest());
    println!(
        "  {AGENTS} idle agents cost the server {share:.2}% of a core and {:.1} MB",
        megabytes(server) - alone
    );

    let before = processor_seconds(server)?;
    let report = ask(&format!("--ping {JOBS}"))?;
    ensure!(report["answered"] == JOBS, "jobs were lost: {report}");
    let seconds = report["seconds"].as_f64().context("no time")?;
    let takers = report["agents"].as_object().map_or(0, |all| all.len());
    println!(
        "  {JOBS} empty jobs on {takers} agents: {:.0} a second, none lost (target: 100)",
        JOBS as f64 / seconds
    );
    println!(
        "  each cost the server {:.2} ms. The largest agent then held {:.0} MB",
        1e3 * (processor_seconds(server)? - before) / JOBS as f64,
        largest()
    );
    Ok(())
}
