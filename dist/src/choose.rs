//! Picking the download that fits a machine.

use std::collections::BTreeSet;
use std::fmt::Write;

use jlkiln_matrix::machine::Machine;
use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::version::{JuliaRequest, Toolkit};
use jlkiln_matrix::{Status, spelling};

use crate::Refusal;
use crate::index::{BuildEntry, Download};
use crate::table::{Row, Standing};

#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub name: String,
    pub julia: Option<JuliaRequest>,
    pub cuda: Option<Toolkit>,
    /// Go back to an earlier image if the newest does not pass.
    pub earlier: bool,
    pub flaky: bool,
}

#[derive(Clone, Debug)]
pub struct Choice<'a> {
    pub cell: &'a Cell,
    pub build: &'a BuildEntry,
    pub download: &'a Download,
    /// How this machine differs from the one that was tested. `None` means that it does not.
    pub difference: Option<String>,
}

pub fn choose<'a>(rows: &[Row<'a>], machine: &Machine, wish: &Wish) -> Result<Choice<'a>, Refusal> {
    let named: Vec<&Row<'a>> = rows.iter().filter(|row| row.cell.artifact.eq_ignore_ascii_case(&wish.name)).collect();
    if named.is_empty() {
        let names: BTreeSet<&str> = rows.iter().map(|row| row.cell.artifact.as_str()).collect();
        let hint = spelling::hint(&wish.name, names);
        return Err(Refusal::NothingFits(format!("the store has no artifact named `{}`. {hint}", wish.name)));
    }
    // An image that failed on a machine like this one is not rescued by a pass somewhere else.
    let mut failed_here = BTreeSet::new();
    for row in named.iter().filter(|row| machine.mismatch(row.cell).is_none()) {
        let latest: std::collections::BTreeMap<_, _> =
            row.history.iter().filter(|s| s.verdict.check.is_some()).map(|s| (s.verdict.build, s.status)).collect();
        failed_here.extend(latest.into_iter().filter(|(_, status)| !offered(*status, wish)).map(|(build, _)| build));
    }
    let (mut fits, mut misses) = (Vec::new(), Vec::new());
    for row in named {
        let candidates: Vec<&Standing<'a>> = if wish.earlier { row.history.iter().rev().collect() } else { Vec::new() };
        let mut attempts = std::iter::once(&row.current).chain(candidates).map(|standing| {
            let choice = fit(row.cell, standing, machine, wish)?;
            match failed_here.contains(&standing.verdict.build) {
                true => Err(format!("the same image does not pass on {}", machine.os)),
                false => Ok(choice),
            }
        });
        match attempts.next().expect("the current standing").or_else(|why| attempts.find_map(Result::ok).ok_or(why)) {
            Ok(choice) => fits.push(choice),
            Err(reason) => misses.push((row, reason)),
        }
    }
    let rank = |choice: &Choice<'a>| {
        let cell = choice.cell;
        (cell.needs_gpu(), choice.difference.is_none(), cell.os == machine.os, &choice.build.julia, cell.cuda)
    };
    fits.into_iter().max_by_key(rank).ok_or_else(|| explain(misses, machine, wish))
}

fn offered(status: Status, wish: &Wish) -> bool {
    status == Status::Pass || (wish.flaky && status == Status::Flaky)
}

fn fit<'a>(cell: &'a Cell, standing: &Standing<'a>, machine: &Machine, wish: &Wish) -> Result<Choice<'a>, String> {
    let (Some(build), Some(download), true) = (standing.build, standing.download(), offered(standing.status, wish))
    else {
        let note = standing.note.map(|note| format!(" ({note})")).unwrap_or_default();
        return Err(format!("its status is {}{note}", standing.status));
    };
    let platform = machine.os.platform();
    let objections = [
        (cell.os.platform() != platform).then(|| format!("this machine is {platform}")),
        wish.julia
            .as_ref()
            .filter(|julia| !julia.matches(&build.julia))
            .map(|julia| format!("you asked for Julia {julia}")),
        wish.cuda.filter(|cuda| Some(*cuda) != cell.cuda).map(|cuda| format!("you asked for CUDA {cuda}")),
        download.glibc.filter(|needed| cell.os != machine.os && machine.glibc.is_none_or(|have| have < *needed)).map(
            |needed| {
                format!(
                    "it needs glibc {needed}, and this machine has {}",
                    machine.glibc.map_or("none".into(), |g| g.to_string())
                )
            },
        ),
        machine.cpu_mismatch(&download.cpu),
        cell.needs_gpu().then(|| machine.gpu_mismatch(cell.cuda)).flatten(),
    ];
    match objections.into_iter().flatten().next() {
        Some(objection) => Err(objection),
        None => Ok(Choice { cell, build, download, difference: machine.mismatch(cell) }),
    }
}

fn explain(mut misses: Vec<(&Row<'_>, String)>, machine: &Machine, wish: &Wish) -> Refusal {
    misses.sort_by_key(|(row, _)| {
        let cell = row.cell;
        let elsewhere = (cell.os.platform() != machine.os.platform(), cell.os != machine.os);
        (elsewhere, machine.mismatch(cell).is_some(), row.current.status != Status::Pass)
    });
    let mut message =
        format!("no image of `{}` is known to work on this machine ({}). Closest:", wish.name, machine.os);
    for (row, reason) in misses.iter().take(5) {
        let _ = write!(message, "\n  {}: {reason}", row.cell);
    }
    let passed_before =
        |row: &Row<'_>| row.current.status != Status::Pass && row.history.iter().any(|s| s.status == Status::Pass);
    if !wish.earlier && misses.iter().any(|(row, _)| passed_before(row)) {
        message.push_str("\nAn earlier image passed. Add `--earlier` to take it.");
    }
    Refusal::NothingFits(message)
}
