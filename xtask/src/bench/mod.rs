//! Benchmarks of the release program, each beside its baseline or its limit.

mod farm;
mod images;
mod measure;
mod planning;
mod stores;
mod sysimage;

use anyhow::{Result, bail};

use self::measure::Bench;

type Benchmark = (&'static str, fn(&Bench) -> Result<()>);

const QUICK: [Benchmark; 9] = [
    ("plan", planning::plan),
    ("audit", planning::audit),
    ("diagnose", planning::diagnose),
    ("run", images::run),
    ("supervision", images::supervision),
    ("archives", images::archives),
    ("index", stores::index),
    ("transfer", stores::transfer),
    ("farm", farm::farm),
];

/// These take minutes, or need a project that the caller names, so they run only when asked for.
const SLOW: [Benchmark; 3] = [
    ("sysimage", sysimage::alone),
    ("reproducible", sysimage::cost_of_reproducible),
    ("packagecompiler", sysimage::against_whole_images),
];

pub fn main(names: &[&str]) -> Result<()> {
    let all = || QUICK.iter().chain(&SLOW);
    if let Some(unknown) = names.iter().find(|name| all().all(|(known, _)| known != *name)) {
        let list = all().map(|(name, _)| *name).collect::<Vec<_>>().join(" ");
        if *unknown == "list" {
            println!("{list}");
            return Ok(());
        }
        bail!("there is no benchmark `{unknown}`. The choices are: {list}");
    }
    crate::tools::install()?;
    crate::run(&mut crate::cargo(&["build", "--release", "--locked", "--workspace"]))?;
    // Some benchmarks time library code, so this program must be optimised too.
    if cfg!(debug_assertions) {
        return crate::run(
            std::process::Command::new(measure::release("xtask")).arg("bench").args(names),
        );
    }
    let chosen = all().filter(|(name, _)| {
        if names.is_empty() {
            QUICK.iter().any(|(quick, _)| quick == name)
        } else {
            names.contains(name)
        }
    });
    for (name, benchmark) in chosen {
        println!("{name}");
        benchmark(&Bench::new()?)?;
    }
    Ok(())
}
