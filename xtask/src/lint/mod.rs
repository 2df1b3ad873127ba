//! `cargo xtask lint`, and `cargo xtask fmt`.

mod julia_format;
mod layers;
mod places;

use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

use crate::{cargo, run, windows};

pub fn lint() -> Result<()> {
    // The downloads that linting for Windows needs arrive while this platform is linted.
    std::thread::scope(|scope| {
        let preparing = scope.spawn(windows::prepare);
        lint_this_platform()?;
        preparing.join().expect("preparing does not panic")
    })?;
    run(&mut windows::command("build", &["--workspace"])?)?;
    // The other crates' tests need Linux.
    run(&mut windows::command("build", &["--package", "jlkiln-supervise", "--all-targets"])?)
}

fn lint_this_platform() -> Result<()> {
    layers::check()?;
    places::check()?;
    julia_format::check()?;
    run(&mut cargo(&["fmt", "--all", "--check"]))?;
    let clippy = ["clippy", "--workspace", "--all-targets", "--locked", "--", "-D", "warnings"];
    run(&mut cargo(&clippy))?;
    run(&mut cargo(&["check", "--workspace", "--locked"]))
}

pub fn format() -> Result<()> {
    julia_format::apply()?;
    run(&mut cargo(&["fmt", "--all"]))
}

/// The files under `folder` whose names have this `ending`.
fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let paths =
        WalkDir::new(folder).sort_by_file_name().into_iter().flatten().map(|it| it.into_path());
    paths.filter(|path| path.extension().is_some_and(|own| own == ending)).collect()
}
