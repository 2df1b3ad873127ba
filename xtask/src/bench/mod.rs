//! Benchmarks of the release program, each beside its baseline or its limit.

mod farm;
mod images;
mod measure;
mod peers;
mod planning;
mod starts;
mod stores;
mod sysimage;

use anyhow::{Result, bail};

use self::measure::Bench;

type Benchmark = (&'static str, fn(&Bench) -> Result<()>);

const QUICK: [Benchmark; 10] = [
    ("plan", planning::plan),
    ("audit", planning::audit),
    ("diagnose", planning::diagnose),
    ("run", images::run),
    ("starts", starts::starts),
    ("supervision", images::supervision),
    ("archives", images::archives),
    ("index", stores::index),
    ("transfer", stores::transfer),
    ("farm", farm::farm),
];

/// These take minutes, or need a project that the caller names, so they run only when asked for.
const SLOW: [Benchmark; 5] = [
    ("sysimage", sysimage::alone),
    ("reproducible", sysimage::cost_of_reproducible),
    ("packagecompiler", sysimage::against_package_compiler),
    ("whole", sysimage::against_whole_image),
    ("apps", starts::apps),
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
    // Some benchmarks time library code, so this program must then be optimised too.
    let only_starts_programs =
        |name: &&str| *name == "starts" || SLOW.iter().any(|(slow, _)| slow == name);
    let times_itself = names.is_empty() || !names.iter().all(only_starts_programs);
    let scope = if times_itself { "--workspace" } else { "--package=jlkiln" };
    crate::run(&mut crate::cargo(&["build", "--release", "--locked", scope]))?;
    if times_itself && cfg!(debug_assertions) {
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
