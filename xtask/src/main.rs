//! `cargo xtask`: everything that a developer runs.
#![allow(clippy::print_stdout, clippy::print_stderr, reason = "this is a command-line tool")]

#[cfg(unix)]
mod bench;
mod lint;
mod package;
mod tools;
mod windows;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use jlkiln_testkit::repository;

const USAGE: &str = "\
usage: cargo xtask COMMAND
  test [ARGS]      install what the tests need, then run them. ARGS go to `cargo test`
  test-images      only the tests whose subject is an image, on the Julia in JLKILN_TEST_JULIA
  lint             check formatting, and run clippy, for Windows too, and `cargo check`
  fmt              format the Rust and the Julia
  bench [NAME...]  run benchmarks against their baselines. `bench list` names them
  package          make the release archive, its SBOM and their checksums in target/package
  wine ARGS        run `cargo ARGS` for Windows, with Wine to run what it builds
  docs             write the generated pages of the manual";

/// The modules of `cli/tests/it` whose subject is an image, without the tests that are about 1.10.
const IMAGE_TESTS: [&str; 13] = [
    "caches::",
    "chained::",
    "checks::",
    "fallbacks::",
    "julia_package::",
    "leaks::",
    "libraries::",
    "parity::",
    "programs::",
    "recompiled::",
    "reproducible::",
    "shipped::",
    "--skip=1_10",
];

fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(arguments).current_dir(repository());
    // Cargo describes xtask itself in these, and a build script that watches them would run again
    // each time.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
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

/// What `command` prints.
fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

fn target_folder() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| repository().join("target"), PathBuf::from)
}

fn test(rest: &[&str]) -> Result<()> {
    tools::install()?;
    if rest.is_empty() || rest.contains(&"windows") {
        run(&mut windows::command("test", &["--package", "jlkiln-supervise", "--tests"])?)?;
        run(&mut windows::command("build", &["--workspace"])?)?;
    }
    let mut tests = cargo(&["test", "--workspace", "--locked", "--no-fail-fast"]);
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        // Many tests wait for a server or a time limit, and another can use the core then.
        let threads = std::thread::available_parallelism()?.get() + 1;
        tests.env("RUST_TEST_THREADS", threads.to_string());
    }
    run(tests.args(rest))
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments.as_slice() {
        ["test", rest @ ..] => test(rest),
        ["test-images", rest @ ..] => {
            test(&[&["--test", "it", "--"], &IMAGE_TESTS[..], rest].concat())
        }
        ["lint"] => lint::lint(),
        ["fmt"] => lint::format(),
        ["package"] => package::main(),
        ["wine", subcommand, rest @ ..] => run(&mut windows::command(subcommand, rest)?),
        #[cfg(unix)]
        ["bench", names @ ..] => bench::main(names),
        ["docs"] => {
            std::fs::write(repository().join("docs/causes.md"), jlkiln_triage::reference())?;
            let schema = format!("{:#}\n", jlkiln_matrix::config::schema());
            Ok(std::fs::write(repository().join("docs/jlkiln.schema.json"), schema)?)
        }
        _ => bail!(USAGE),
    }
}
