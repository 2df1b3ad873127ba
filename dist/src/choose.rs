//! Picking the download that fits a machine.

use std::collections::BTreeSet;
use std::fmt::Write;

use jlkiln_matrix::machine::Machine;
use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::version::{JuliaRequest, Toolkit};
use jlkiln_matrix::{Status, spelling};

use crate::Refusal;
#[doc(hidden)]
pub use crate::compat::choose::*;
use crate::index::{BuildEntry, Download};
use crate::table::{Row, TableEntry};

#[derive(Clone, Debug, Default)]
pub struct ImageRequest {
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

pub fn choose<'a>(
    rows: &[Row<'a>],
    machine: &Machine,
    request: &ImageRequest,
) -> Result<Choice<'a>, Refusal> {
    let named: Vec<&Row<'a>> =
        rows.iter().filter(|row| row.cell.artifact.eq_ignore_ascii_case(&request.name)).collect();
    if named.is_empty() {
        let names: BTreeSet<&str> = rows.iter().map(|row| row.cell.artifact.as_str()).collect();
        let hint = spelling::hint(&request.name, names);
        return Err(Refusal::NothingFits(format!(
            "the store has no artifact named `{}`. {hint}",
            request.name
        )));
    }
    // An image that failed on a machine like this one is not rescued by a pass somewhere else.
    let mut failed_here = BTreeSet::new();
    for row in named.iter().filter(|row| machine.mismatch(row.cell).is_none()) {
        let latest: std::collections::BTreeMap<_, _> = row
            .history
            .iter()
            .filter(|s| s.verdict.check.is_some())
            .map(|s| (s.verdict.build, s.status))
            .collect();
        failed_here.extend(
            latest
                .into_iter()
                .filter(|(_, status)| !offered(*status, request))
                .map(|(build, _)| build),
        );
    }
    let mut fits = Vec::new();
    let mut misses = Vec::new();
    for row in named {
        let candidates: Vec<&TableEntry<'a>> =
            if request.earlier { row.history.iter().rev().collect() } else { Vec::new() };
        let mut attempts = std::iter::once(&row.current).chain(candidates).map(|entry| {
            let choice = fit(row.cell, entry, machine, request)?;
            match failed_here.contains(&entry.verdict.build) {
                true => Err(format!("the same image does not pass on {}", machine.os)),
                false => Ok(choice),
            }
        });
        match attempts
            .next()
            .expect("the current entry")
            .or_else(|why| attempts.find_map(Result::ok).ok_or(why))
        {
            Ok(choice) => fits.push(choice),
            Err(reason) => misses.push((row, reason)),
        }
    }
    let rank = |choice: &Choice<'a>| {
        let cell = choice.cell;
        (
            cell.needs_gpu(),
            choice.difference.is_none(),
            cell.os == machine.os,
            &choice.build.julia,
            cell.cuda,
        )
    };
    fits.into_iter().max_by_key(rank).ok_or_else(|| explain(misses, machine, request))
}

fn offered(status: Status, request: &ImageRequest) -> bool {
    status == Status::Pass || (request.flaky && status == Status::Flaky)
}

fn fit<'a>(
    cell: &'a Cell,
    entry: &TableEntry<'a>,
    machine: &Machine,
    request: &ImageRequest,
) -> Result<Choice<'a>, String> {
    let (Some(build), Some(download), true) =
        (entry.build, entry.download(), offered(entry.status, request))
    else {
        let note = entry.note.map(|note| format!(" ({note})")).unwrap_or_default();
        return Err(format!("its status is {}{note}", entry.status));
    };
    let platform = machine.os.platform();
    let objections = [
        (cell.os.platform() != platform).then(|| format!("this machine is {platform}")),
        request
            .julia
            .as_ref()
            .filter(|julia| !julia.matches(&build.julia))
            .map(|julia| format!("you asked for Julia {julia}")),
        request
            .cuda
            .filter(|cuda| Some(*cuda) != cell.cuda)
            .map(|cuda| format!("you asked for CUDA {cuda}")),
        download
            .glibc
            .filter(|needed| {
                cell.os != machine.os && machine.glibc.is_none_or(|have| have < *needed)
            })
            .map(|needed| {
                format!(
                    "it needs glibc {needed}, and this machine has {}",
                    machine.glibc.map_or("none".into(), |g| g.to_string())
                )
            }),
        machine.cpu_mismatch(&download.cpu),
        cell.needs_gpu().then(|| machine.gpu_mismatch(cell.cuda)).flatten(),
    ];
    match objections.into_iter().flatten().next() {
        Some(objection) => Err(objection),
        None => Ok(Choice { cell, build, download, difference: machine.mismatch(cell) }),
    }
}

fn explain(
    mut misses: Vec<(&Row<'_>, String)>,
    machine: &Machine,
    request: &ImageRequest,
) -> Refusal {
    misses.sort_by_key(|(row, _)| {
        let cell = row.cell;
        let elsewhere = (cell.os.platform() != machine.os.platform(), cell.os != machine.os);
        (elsewhere, machine.mismatch(cell).is_some(), row.current.status != Status::Pass)
    });
    let mut message = format!(
        "no image of `{}` is known to work on this machine ({}). Closest:",
        request.name, machine.os
    );
    for (row, reason) in misses.iter().take(5) {
        let _ = write!(message, "\n  {}: {reason}", row.cell);
    }
    let passed_before = |row: &Row<'_>| {
        row.current.status != Status::Pass && row.history.iter().any(|s| s.status == Status::Pass)
    };
    if !request.earlier && misses.iter().any(|(row, _)| passed_before(row)) {
        message.push_str("\nAn earlier image passed. Add `--earlier` to take it.");
    }
    Refusal::NothingFits(message)
}
