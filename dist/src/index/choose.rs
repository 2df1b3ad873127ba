//! Picking the download that fits a machine.

use std::collections::BTreeSet;
use std::fmt::Write;

use jlkiln_matrix::Status;
use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::record::machine::Machine;
use jlkiln_matrix::series::JuliaRequest;
use jlkiln_matrix::text::spelling;
use jlkiln_matrix::version::{Toolkit, Version};

use super::pin::Pin;
use super::table::{Row, TableEntry};
use super::{BuildEntry, Download};
use crate::Refusal;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ImageRequest {
    pub name: String,
    pub pin: Option<Pin>,
    pub julia: Option<JuliaRequest>,
    pub cuda: Option<Toolkit>,
    /// Go back past a revoked image, or one that does not fit this machine.
    pub earlier: bool,
    pub flaky: bool,
    /// Take a cell's newest image even if no machine has checked it.
    pub untested: bool,
}

#[derive(Clone, Debug)]
pub struct Choice<'a> {
    pub cell: &'a Cell,
    pub build: &'a BuildEntry,
    pub download: &'a Download,
    /// How this machine differs from the one that was tested. `None` means that it does not.
    pub difference: Option<String>,
    /// What became of the cell's newest image, if this is an earlier one.
    pub newer: Option<String>,
    pub is_untested: bool,
}

/// A retired cell among `rows` is chosen only for a pin, but a failure in it always counts against its
/// image.
pub fn choose<'a>(
    rows: &[Row<'a>],
    machine: &Machine,
    request: &ImageRequest,
) -> Result<Choice<'a>, Refusal> {
    let is_named = |row: &&Row<'a>| row.cell.artifact.eq_ignore_ascii_case(&request.name);
    let named: Vec<&Row<'a>> = rows.iter().filter(is_named).collect();
    if let (Some(pin), false) = (&request.pin, named.is_empty()) {
        let narrowed = pin.narrow(&named, &request.name)?;
        return choose_among(&Vec::from_iter(&narrowed), machine, request);
    }
    if named.iter().all(|row| row.is_retired) {
        let shown = rows.iter().filter(|row| !row.is_retired);
        let names: BTreeSet<&str> = shown.map(|row| row.cell.artifact.as_str()).collect();
        let hint = spelling::hint(&request.name, names);
        return Err(Refusal::NothingFits(format!(
            "the store has no artifact named `{}`. {hint}",
            request.name
        )));
    }
    choose_among(&named, machine, request)
}

/// As [`choose`], for a user who has the version `installed`. Only a pin leads to a lower one.
pub fn choose_update<'a>(
    rows: &[Row<'a>],
    machine: &Machine,
    request: &ImageRequest,
    installed: &Version,
) -> Result<Choice<'a>, Refusal> {
    let is_lower = |build: &BuildEntry| build.version().is_some_and(|version| version < installed);
    let newest = choose(rows, machine, request)?;
    let (Some(lower), true, None) = (newest.build.version(), is_lower(newest.build), &request.pin)
    else {
        return Ok(newest);
    };
    let narrow = |row: &Row<'a>| {
        Some(Row { is_retired: row.is_retired, ..row.narrowed(|build| !is_lower(build))? })
    };
    let narrowed: Vec<Row<'a>> = rows.iter().filter_map(narrow).collect();
    choose(&narrowed, machine, request).map_err(|_| {
        let name = &request.name;
        Refusal::NothingFits(format!(
            "`{name}` {installed} is installed, and the store now offers only {lower} for this \
             machine. `jlkiln fetch {name}@{lower}` goes back to it."
        ))
    })
}

/// `rows` are those of one artifact.
fn choose_among<'a>(
    rows: &[&Row<'a>],
    machine: &Machine,
    request: &ImageRequest,
) -> Result<Choice<'a>, Refusal> {
    // An image that failed on a machine like this one is not rescued by a pass somewhere else.
    let failed_here: BTreeSet<_> = rows
        .iter()
        .filter(|row| machine.mismatch(row.cell).is_none())
        .flat_map(|row| row.failed_builds(|status| !offered(status, request)))
        .collect();
    let attempt = |row: &Row<'a>, entry: &TableEntry<'a>| {
        let choice = fit(row, entry, machine, request)?;
        if failed_here.contains(&entry.verdict.build) {
            return Err(format!("the same image does not pass on {}", machine.os));
        }
        Ok(choice)
    };
    let mut fits = Vec::new();
    let mut misses = Vec::new();
    for &row in rows.iter().filter(|row| !row.is_retired) {
        let history = if request.earlier { &row.history[..] } else { &[] };
        let mut earlier = row.last_good.iter().chain(history.iter().rev());
        let unchecked = row.unchecked_image().filter(|_| request.untested);
        let found = unchecked
            .and_then(|entry| attempt(row, entry).ok())
            .map_or_else(|| attempt(row, &row.current), Ok)
            .or_else(|reason| earlier.find_map(|entry| attempt(row, entry).ok()).ok_or(reason));
        match found {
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
            !choice.is_untested,
            choice.newer.is_none(),
            &choice.build.julia,
            cell.cuda,
        )
    };
    fits.into_iter().max_by_key(rank).ok_or_else(|| explain(misses, machine, request))
}

fn offered(status: Status, request: &ImageRequest) -> bool {
    match status {
        Status::Pass => true,
        Status::Flaky => request.flaky,
        Status::Untested => request.untested,
        Status::Fail | Status::Inconclusive | Status::Unsupported | Status::Revoked => false,
    }
}

fn fit<'a>(
    row: &Row<'a>,
    entry: &TableEntry<'a>,
    machine: &Machine,
    request: &ImageRequest,
) -> Result<Choice<'a>, String> {
    let (Some(build), Some(download), true) =
        (entry.build, entry.download(), offered(entry.status, request))
    else {
        return Err(format!("its status is {}", describe(entry)));
    };
    let cell = row.cell;
    let is_untested = entry.status == Status::Untested;
    if is_untested && !row.unchecked_image().is_some_and(|it| it.verdict == entry.verdict) {
        return Err("its image was revoked, or is not the newest".into());
    }
    let is_earlier = !is_untested && entry.verdict.build != row.current.verdict.build;
    let newer = is_earlier.then(|| describe(&row.current));
    let platform = machine.os.platform();
    let objections = [
        (cell.os.platform() != platform).then(|| format!("this machine is {platform}")),
        cell.needs_gpu().then(|| machine.gpu_mismatch(cell.cuda)).flatten(),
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
    ];
    match objections.into_iter().flatten().next() {
        Some(objection) => Err(objection),
        None => Ok(Choice {
            cell,
            build,
            download,
            difference: machine.mismatch(cell),
            newer,
            is_untested,
        }),
    }
}

/// The status, with its cause or reason.
fn describe(entry: &TableEntry<'_>) -> String {
    match entry.note {
        Some(note) => format!("{} ({note})", entry.status),
        None => entry.status.to_string(),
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
        row.last_good.is_none() && row.history.iter().any(|s| s.status == Status::Pass)
    };
    if !request.earlier && misses.iter().any(|(row, _)| passed_before(row)) {
        message.push_str("\nAn earlier image passed. Add `--earlier` to take it.");
    }
    if !request.untested && misses.iter().any(|(row, _)| row.unchecked_image().is_some()) {
        message.push_str(
            "\nAn image was built and not checked. `--allow-untested` takes it all the same.",
        );
    }
    Refusal::NothingFits(message)
}
