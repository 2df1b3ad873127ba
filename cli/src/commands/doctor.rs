use std::path::PathBuf;

use jlkiln_matrix::order::runners;
use jlkiln_matrix::record::Isolation;
use jlkiln_matrix::record::machine::Machine;
use jlkiln_matrix::text;
use jlkiln_runner::host::{self, Host, sandbox};
use jlkiln_runner::toolchain::{self, Toolchain};
use jlkiln_runner::{Context, Result};
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::{Output, optional};

/// Show what this machine is, and what it lacks
#[derive(clap::Args)]
pub struct Args {
    /// Also show this root file system. May be repeated
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let context = output.context()?;
    let hosts = host::hosts(&args.root)?;
    let machine = &hosts[0].machine;
    let roots = &hosts[1..];
    let julias = toolchain::present(&context);
    let labels = labels(machine);
    let missing = missing(&context, machine);
    // A home that cannot be written is among what is missing.
    let builder = context.home.builder_id().ok();
    let root_json = |root: &Host| json!({ "path": root.root, "machine": root.machine });
    let julia_json = |julia: &Toolchain| json!({ "path": julia.prefix, "pin": julia.pin });
    let value = json!({
        "labels": labels,
        "machine": machine,
        "roots": roots.iter().map(root_json).collect::<Vec<_>>(),
        "isolation": sandbox::isolation(),
        "builder": builder,
        "home": context.home.path(),
        "julia": julias.iter().map(julia_json).collect::<Vec<_>>(),
        "missing": missing,
    });
    output.data(&value, || {
        let mut lines = describe(machine);
        for Host { machine, .. } in roots {
            lines.push(("Root", format!("{}, glibc {}", machine.os, optional(machine.glibc))));
        }
        lines.push(("Labels", labels.join(",")));
        lines.push(("Isolation", sandbox::isolation().to_string()));
        lines.extend(builder.map(|id| ("Builder", id.to_string())));
        lines.push(("Home", context.home.path().display().to_string()));
        for Toolchain { prefix, pin } in &julias {
            let place = prefix.display();
            lines.push(("Julia", format!("{} ({}) in {place}", pin.version, pin.source)));
        }
        lines.extend(missing.iter().map(|advice| ("Missing", advice.clone())));
        lines.iter().map(|(label, line)| format!("{label:<10} {line}\n")).collect()
    });
    Ok(ExitCode::Success)
}

fn describe(machine: &Machine) -> Vec<(&'static str, String)> {
    let Machine { os, kernel, cpu, cores, .. } = machine;
    let glibc = optional(machine.glibc.map(|glibc| format!(", glibc {glibc}")));
    let mut lines = vec![
        ("System", format!("{os}{glibc}, kernel {kernel}")),
        ("Processor", format!("{cpu}, {cores} cores, {} of memory", text::size(machine.memory))),
    ];
    let driver = optional(machine.driver.as_ref());
    for gpu in &machine.gpus {
        let line = format!("{}, compute capability {}, driver {driver}", gpu.name, gpu.capability);
        lines.push(("GPU", line));
    }
    lines
}

/// The labels that a self-hosted runner on `machine` should have. A cell may name its driver by the
/// branch or by the exact version, so there is one for each.
fn labels(machine: &Machine) -> Vec<String> {
    let driver = machine.driver.as_ref();
    let branch = driver.and_then(|driver| driver.branch().to_string().parse().ok());
    let gpu = if machine.gpus.is_empty() { None } else { Some(branch.as_ref()) };
    let mut labels = runners::labels(&machine.os, gpu);
    if driver.is_some() {
        labels.extend(runners::labels(&machine.os, Some(driver)).pop());
    }
    labels
}

fn missing(context: &Context, machine: &Machine) -> Vec<String> {
    let mut missing = Vec::new();
    if cfg!(unix) && sandbox::isolation() != Isolation::Bubblewrap {
        missing.push(
            "bubblewrap does not work here, so checks are less isolated. \
             Install it (`apt-get install bubblewrap`), and allow user namespaces.",
        );
    }
    if machine.gpus.is_empty() {
        missing.push("There is no NVIDIA GPU, so CUDA cells are built, and stay untested.");
    }
    if machine.memory < 7 << 30 {
        missing.push("With under 8 GB of memory, a whole sysimage may not fit.");
    }
    let unwritable = context.home.prepare().err().map(|error| error.to_string());
    missing.into_iter().map(String::from).chain(unwritable).collect()
}
