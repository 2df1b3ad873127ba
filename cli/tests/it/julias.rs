//! Which Julia the tests build images with: conda-forge's, or the one that `JLKILN_TEST_JULIA` names.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use jlkiln_matrix::series::Series;

use crate::harness::Ran;

const DEFAULT: &str = "1.12.5";

/// The `julia` program that the variable names.
fn named() -> Option<PathBuf> {
    std::env::var_os("JLKILN_TEST_JULIA").map(PathBuf::from)
}

pub fn is_condas() -> bool {
    named().is_none()
}

/// The version that images are built with, unless a test is about another.
pub fn version() -> &'static str {
    static VERSION: LazyLock<String> = LazyLock::new(|| match named() {
        Some(julia) => Ran::of(Command::new(julia).args(["-e", "print(VERSION)"])).exits(0).stdout,
        None => DEFAULT.into(),
    });
    &VERSION
}

/// For a test that otherwise uses the oldest series, to cover that too.
pub fn or_oldest() -> &'static str {
    if named().is_some() { version() } else { "1.10.4" }
}

pub fn series() -> Series {
    Series::of(&version().parse().unwrap())
}

/// Lets `jlkiln` find that Julia, and those of conda-forge.
pub fn offer_to(jlkiln: &mut Command) {
    let Some(julia) = named() else {
        jlkiln.env("JLKILN_JULIA_SOURCE", "conda-forge");
        return;
    };
    let path = format!("{}:{}", julia.parent().unwrap().display(), std::env::var("PATH").unwrap());
    jlkiln.env("JLKILN_JULIA_SOURCE", "installed,conda-forge").env("PATH", path);
}

/// A config that was written for the default Julia, changed to ask for the named one.
pub fn adapt(config: &str) -> String {
    if named().is_none() {
        return config.into();
    }
    let config =
        config.replace(DEFAULT, version()).replace("\"1.12\"", &format!("{:?}", version()));
    let is_possible = |line: &&str| series().can_trim || !line.starts_with("trim ");
    config.lines().filter(is_possible).map(|line| format!("{line}\n")).collect()
}

/// Before Julia 1.12, a constant cannot be corrected at start-up, and `@main` needs brackets.
pub fn is_before_1_12() -> bool {
    series().minor() < 12
}
