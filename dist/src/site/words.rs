//! What a status means to a visitor. An index's own notes are written for the maintainer.

use jlkiln_matrix::Status;
use serde_json::{Value, json};

use super::mark;
use crate::index::table::{Row, TableEntry};

const STATUSES: [Status; 7] = [
    Status::Pass,
    Status::Fail,
    Status::Flaky,
    Status::Inconclusive,
    Status::Untested,
    Status::Unsupported,
    Status::Revoked,
];

pub(super) fn meaning(status: Status) -> &'static str {
    match status {
        Status::Pass => "The download was installed on such a machine, and it worked.",
        Status::Fail => "The newest image could not be built, or did not work on such a machine.",
        Status::Flaky => "The same download has both worked and failed on such a machine.",
        Status::Inconclusive => "The test ran out of time or memory, so nothing is known.",
        Status::Untested => "Nobody has run it on such a machine yet.",
        Status::Unsupported => "These versions cannot work together.",
        Status::Revoked => "The publisher withdrew the image. Do not use it.",
    }
}

pub(super) fn legend() -> Vec<Value> {
    let explain =
        |status| json!({ "status": status, "mark": mark(status), "meaning": meaning(status) });
    STATUSES.map(explain).into()
}

/// The note on a verdict, as it was when the verdict was given.
pub(super) fn past_note<'a>(entry: &TableEntry<'a>) -> Option<&'a str> {
    match (entry.verdict.status, entry.download()) {
        (Status::Untested, None) => Some("Not built yet"),
        (Status::Untested, Some(_)) if entry.verdict.cell.needs_gpu() => {
            Some("Built, but not tested on a GPU")
        }
        (Status::Untested, Some(_)) => Some("Built, but not tested"),
        _ => entry.verdict.note.as_deref(),
    }
}

pub(super) fn note<'a>(row: &Row<'a>) -> Option<&'a str> {
    match row.current.status {
        Status::Revoked => row.current.note,
        _ => past_note(&decisive_entry(row)),
    }
}

/// The run that explains the row's status. For a flaky one, that is its last failure.
pub(super) fn decisive_entry<'a>(row: &Row<'a>) -> TableEntry<'a> {
    let job = |entry: &TableEntry<'_>| entry.verdict.check.map(|check| check.job);
    let is_failure_of_same_check = |entry: &&TableEntry<'a>| {
        entry.verdict.status.is_negative() && job(entry) == job(&row.current)
    };
    match row.current.status {
        Status::Flaky => {
            *row.history.iter().rfind(is_failure_of_same_check).unwrap_or(&row.current)
        }
        _ => row.current,
    }
}
