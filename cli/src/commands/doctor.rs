use std::fmt::Write;
use std::path::PathBuf;

use jlkiln_agent::{Result, probe, sandbox, toolchain};
use jlkiln_matrix::record::Isolation;
use jlkiln_matrix::{runners, text};
use serde_json::json;

use crate::failure::Code;
use crate::output::{Output, optional};

/// Show what this machine is, and what it lacks
#[derive(clap::Args)]
pub struct Args {
    /// Also show this root file system. May be repeated
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,
}

pub fn run(args: &Args, output: &Output) -> Result<Code> {
    let context = output.context()?;
    let hosts = probe::hosts(&args.root)?;
    let (machine, isolation, julias) = (&hosts[0].machine, sandbox::isolation(), toolchain::present(&context));
    let gaps = [
        (
            cfg!(unix) && isolation != Isolation::Bubblewrap,
            "bubblewrap does not work here, so checks are less isolated. Install it (`apt-get install bubblewrap`), and allow user namespaces.",
        ),
        (machine.gpus.is_empty(), "There is no NVIDIA GPU, so CUDA cells are built, and stay untested."),
        (machine.memory < 7 << 30, "With under 8 GB of memory, a whole sysimage may not fit."),
        (
            cfg!(unix) && probe::program("micromamba").is_none(),
            "micromamba is not on PATH, so conda-forge's Julia cannot be installed.",
        ),
    ];
    let mut missing: Vec<String> =
        gaps.iter().filter(|(holds, _)| *holds).map(|(_, advice)| (*advice).into()).collect();
    missing.extend(context.home.prepare().err().map(|error| error.to_string()));
    let branch = machine.driver.as_ref().and_then(|driver| driver.branch().to_string().parse().ok());
    let mut labels = runners::labels(&machine.os, (!machine.gpus.is_empty()).then_some(branch.as_ref()));
    labels.extend(machine.driver.iter().flat_map(|exact| runners::labels(&machine.os, Some(Some(exact))).pop()));
    let value = json!({
        "labels": labels,
        "machine": machine,
        "roots": hosts[1..].iter().map(|host| json!({ "path": host.root, "machine": host.machine })).collect::<Vec<_>>(),
        "isolation": isolation,
        "home": context.home.path(),
        "julia": julias.iter().map(|julia| json!({ "path": julia.prefix, "pin": julia.pin })).collect::<Vec<_>>(),
        "missing": missing,
    });
    output.data(&value, || {
        let mut lines = vec![
            (
                "System",
                format!(
                    "{}{}, kernel {}",
                    machine.os,
                    optional(machine.glibc.map(|glibc| format!(", glibc {glibc}"))),
                    machine.kernel
                ),
            ),
            (
                "Processor",
                format!("{}, {} cores, {} of memory", machine.cpu, machine.cores, text::size(machine.memory)),
            ),
        ];
        let driver = optional(machine.driver.as_ref());
        lines.extend(
            machine
                .gpus
                .iter()
                .map(|gpu| ("GPU", format!("{}, compute capability {}, driver {driver}", gpu.name, gpu.capability))),
        );
        lines.extend(
            hosts[1..]
                .iter()
                .map(|host| ("Root", format!("{}, glibc {}", host.machine.os, optional(host.machine.glibc)))),
        );
        lines.push(("Labels", labels.join(",")));
        lines.extend([("Isolation", isolation.to_string()), ("Home", context.home.path().display().to_string())]);
        lines.extend(julias.iter().map(|julia| {
            ("Julia", format!("{} ({}) in {}", julia.pin.version, julia.pin.source, julia.prefix.display()))
        }));
        lines.extend(missing.iter().map(|advice| ("Missing", advice.clone())));
        lines.iter().fold(String::new(), |mut text, (label, line)| {
            let _ = writeln!(text, "{label:<10} {line}");
            text
        })
    });
    Ok(Code::Success)
}
