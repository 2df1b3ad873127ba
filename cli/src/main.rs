//! The `jlkiln` program. This is the only crate that prints: data to stdout, progress to stderr.

mod args;
mod commands;
mod exit;
mod github;
mod help;
mod output;
mod scaffold;
mod signals;

use clap::Parser;

use self::output::Output;

const AFTER_HELP: &str = "`jlkiln COMMAND --help` explains a command.\n\
     Exit codes: 0 success, 1 a negative verdict, 2 wrong usage or config, 3 infrastructure.";

/// Builds Julia sysimages and apps, proves that they run somewhere else, and publishes signed
/// downloads.
#[derive(Parser)]
#[command(name = "jlkiln", version, after_help = AFTER_HELP)]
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

fn main() -> std::process::ExitCode {
    // Only a command line that is not understood pays for the grouping.
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        help::grouped_command().try_get_matches().err().unwrap_or(error).exit()
    });
    // Keeps a child that has no sandbox from reading this process's credentials and key through
    // /proc.
    #[cfg(unix)]
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    let output = Output::new(cli.json, cli.verbose);
    let is_agent = matches!(cli.command, commands::Command::Agent(_));
    let result = output::log::start(&output, is_agent).and_then(|()| cli.command.run(&output));
    let code = result.unwrap_or_else(|error| output.error(&error));
    (output.finish(code) as u8).into()
}
