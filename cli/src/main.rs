//! The `jlkiln` program. This is the only crate that prints: data to stdout, progress to stderr.

mod commands;
mod ending;
mod failure;
mod github;
mod orders;
mod output;
mod progress;
mod queues;
mod scaffold;
mod signals;
mod stores;

use std::process::ExitCode;

use clap::Parser;

/// Builds Julia sysimages and apps, proves that they run somewhere else, and publishes signed downloads.
#[derive(Parser)]
#[command(
    name = "jlkiln",
    version,
    after_help = "Exit codes: 0 success, 1 a negative verdict, 2 wrong usage or config, 3 infrastructure."
)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    /// Print one JSON object on stdout
    #[arg(long, global = true)]
    json: bool,
    /// Show the output of Julia as it comes
    #[arg(short, long, global = true)]
    verbose: bool,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    // Keeps a child that has no sandbox from reading this process's credentials and key through /proc.
    #[cfg(unix)]
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    let output = output::Output::new(cli.json, cli.verbose);
    let code = cli.command.run(&output).unwrap_or_else(|error| failure::report(&output, &error));
    output.progress.clear();
    ExitCode::from(code as u8)
}
