//! `cargo xtask`: everything that a developer runs.
#![allow(clippy::print_stdout, clippy::print_stderr, reason = "this is a command-line tool")]

mod bench;
mod layering;
mod tools;

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use jlkiln_testkit::repository;

const USAGE: &str = "\
usage: cargo xtask COMMAND
  test [ARGS]      install what the tests need, then run them. ARGS go to `cargo test`
  lint             check formatting, and run clippy and `cargo check`
  bench [NAME...]  run benchmarks against their baselines. `bench list` names them
  docs             write the generated pages of the manual";

fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(arguments).current_dir(repository());
    // Cargo describes xtask itself in these, and a build script that watches them would run again each time.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments.as_slice() {
        ["test", rest @ ..] => {
            tools::install()?;
            run(cargo(&["test", "--workspace", "--locked", "--no-fail-fast"]).args(rest))
        }
        ["lint"] => {
            layering::check()?;
            run(&mut cargo(&["fmt", "--all", "--check"]))?;
            run(&mut cargo(&["clippy", "--workspace", "--all-targets", "--locked", "--", "-D", "warnings"]))?;
            run(&mut cargo(&["check", "--workspace", "--locked"]))
        }
        ["bench", names @ ..] => bench::main(names),
        ["docs"] => Ok(std::fs::write(repository().join("docs/causes.md"), jlkiln_triage::reference())?),
        _ => bail!(USAGE),
    }
}
