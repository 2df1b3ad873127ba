//! One cell: its verdict, the evidence, the real machine, and its history.

use std::collections::BTreeSet;

use jlkiln_matrix::record::Record;
use jlkiln_matrix::{Digest, Finding, Status, text};
use serde_json::{Value, json};

use super::download::{describe_julia, is_unreleased, short_commit};
use super::{Site, differences, figures, mark, page_of, versions, words};
use crate::index::BuildEntry;
use crate::index::table::{Row, TableEntry};
use crate::store::layout;
use crate::store::records::{MAX_LOG_SIZE, read_record};
use crate::{Error, Result};

const LOG_LINES: usize = 60;
const HISTORY_LENGTH: usize = 30;
const FINDINGS_SHOWN: usize = 100;
const REVOCATIONS_SHOWN: usize = 5;

/// A damaged object leaves a gap on the page. `verify` reports it, and it must not stop a
/// publication.
fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Refused(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// The records behind one verdict.
struct Records {
    build: Option<Record>,
    check: Option<Record>,
}

impl<'a> Site<'a> {
    pub(super) fn write_cell_page(&self, row: &Row<'a>) -> Result<()> {
        let status = row.current.status;
        let entry = words::decisive_entry(row);
        let verdict = entry.verdict;
        let records = self.records(&entry)?;
        let Records { build, check } = &records;
        let decisive = check.as_ref().or(build.as_ref()).filter(|_| status != Status::Untested);
        let findings: Vec<_> = check.iter().chain(build).flat_map(|it| &it.findings).collect();
        let shown = findings.iter().take(FINDINGS_SHOWN).map(|it| (*it).clone().with_own_path());
        let (errors, warnings): (Vec<Finding>, Vec<Finding>) = shown.partition(Finding::is_error);
        let offer = self.offer(row);
        let others = versions::offered(row).into_iter();
        let others = others.filter(|build| offer.is_none_or(|(_, it)| it.record != build.record));
        let second = entry.download().and_then(|download| download.second_build);
        let second = second.map(|second| second.record);
        let changes = match verdict.status.is_negative() {
            true => self.changes_since_pass(row, &records)?,
            false => None,
        };
        let page = json!({
            "cell": row.cell,
            "kind": entry.build.map(|build| build.kind),
            "title": row.cell.to_string(),
            "status": status,
            "mark": mark(status),
            "meaning": words::meaning(status),
            "note": words::note(row),
            "slug": row.cell.slug(),
            "revoked": self.revocations(row),
            "errors": errors,
            "warnings": warnings,
            "more_findings": findings.len().saturating_sub(FINDINGS_SHOWN),
            "download": offer.and_then(|(row, build)| self.describe_download(row, build)),
            "own_julia": offer.map(|(_, build)| self.own_julia(build)).transpose()?,
            "nearest": offer.filter(|_| row.last_good.is_none()).map(|(other, _)| link_to(other)),
            "versions": Value::from_iter(others.filter_map(|build| self.describe_download(row, build))),
            "check": check.as_ref().zip(verdict.check).map(|(record, check)| run(record, check.record)),
            "ran": check.as_ref().and_then(what_was_run),
            "build": build.as_ref().zip(verdict.build).map(|(record, digest)| run(record, digest)),
            "second_build": self.record(second)?.zip(second).map(|(record, digest)| run(&record, digest)),
            "log": decisive.map(|record| self.log_tail(record)).transpose()?,
            "changes": changes,
            "history": row.history.iter().rev().take(HISTORY_LENGTH).map(past).collect::<Vec<_>>(),
        });
        self.render(&page_of(row.cell), "cell.html", &page)
    }

    /// The cell's revoked images, newest first. Whoever has one must learn of it here.
    fn revocations(&self, row: &Row<'_>) -> Vec<Value> {
        let mut seen = BTreeSet::new();
        let revoked = row.history.iter().rev().filter(|entry| entry.is_revoked);
        let notice = |build: &BuildEntry| {
            let revocation =
                self.index.revocation_of(build).filter(|it| seen.insert(it.archive))?;
            Some(json!({
                "date": revocation.time.map(|time| time.strftime("%Y-%m-%d").to_string()),
                "sha256": revocation.archive,
                "reason": revocation.reason,
                "version": build.version(),
            }))
        };
        revoked.filter_map(|entry| entry.build).filter_map(notice).take(REVOCATIONS_SHOWN).collect()
    }

    /// The image that the page offers, with the cell that it passed in. That is the nearest one if
    /// `row` has none of its own.
    fn offer<'r>(&'r self, row: &'r Row<'a>) -> Option<(&'r Row<'a>, &'a BuildEntry)> {
        if let Some(entry) = row.last_good {
            return Some((row, entry.build?));
        }
        let choice = self.nearest.to(row.cell)?;
        let place = self.rows.binary_search_by_key(&choice.cell, |row| row.cell).ok()?;
        Some((self.rows[place], choice.build))
    }

    /// `None` for an image that carries its Julia.
    fn own_julia(&self, build: &BuildEntry) -> Result<Option<Value>> {
        let record = self.record((!build.kind.carries_julia()).then_some(build.record))?;
        Ok(record.as_ref().and_then(Record::build_job).map(|job| describe_julia(&job.julia)))
    }

    /// `None` if the cell has never passed.
    fn changes_since_pass(&self, row: &Row<'_>, now: &Records) -> Result<Option<Vec<String>>> {
        let last_pass = row.history.iter().rfind(|entry| entry.verdict.status == Status::Pass);
        let Some(then) = last_pass.map(|entry| self.records(entry)).transpose()? else {
            return Ok(None);
        };
        let (Some(old_build), Some(new_build)) = (&then.build, &now.build) else { return Ok(None) };
        let mut lines = differences::of_builds(old_build, new_build);
        if let (Some(old_check), Some(new_check)) = (&then.check, &now.check) {
            lines.extend(differences::of_checks(old_check, new_check));
        }
        Ok(Some(lines))
    }

    fn records(&self, entry: &TableEntry<'_>) -> Result<Records> {
        let check = entry.verdict.check.map(|check| check.record);
        Ok(Records { build: self.record(entry.verdict.build)?, check: self.record(check)? })
    }

    fn record(&self, digest: Option<Digest>) -> Result<Option<Record>> {
        digest.map_or(Ok(None), |digest| unless_damaged(read_record(self.store, digest)))
    }

    fn log_tail(&self, record: &Record) -> Result<String> {
        let log = record.log.sha256;
        let bytes = unless_damaged(self.store.get_exact(&layout::log(log), log, MAX_LOG_SIZE))?
            .unwrap_or_default();
        let whole = String::from_utf8_lossy(&bytes);
        let mut lines: Vec<String> =
            whole.lines().rev().take(LOG_LINES).map(|line| text::clip(line, 400)).collect();
        lines.reverse();
        Ok(lines.join("\n"))
    }
}

fn link_to(row: &Row<'_>) -> Value {
    json!({ "title": row.cell.to_string(), "page": page_of(row.cell) })
}

fn run(record: &Record, digest: Digest) -> Value {
    json!({
        "machine": record.machine,
        "isolation": record.isolation,
        "observed": record.observed,
        "origin": record.build_job().map(|job| &job.origin),
        "julia": record.build_job().map(|job| &job.julia),
        "backend": record.backend(),
        "fallback_reason": record.fallback_reason(),
        "has_recipe": record.recipe().is_some(),
        "irreproducible_reason": record.irreproducible_reason(),
        "builder": record.builder(),
        "workload_gpu": record.image.as_ref().and_then(|it| Some(&it.gpu_trace.as_ref()?.gpu)),
        "kernels": record.image.as_ref().map(|image| &image.kernels),
        "repaired": record.image.as_ref().map(|image| image.repaired.len()),
        "time": figures::duration(record.seconds),
        "memory": text::size(record.peak_memory),
        "record": layout::record(digest),
        "log": layout::log(record.log.sha256),
    })
}

fn what_was_run(check: &Record) -> Option<Value> {
    let job = check.check_job()?;
    let command = |name: &str, args: &[String], expect: &Option<String>| {
        let arguments: String = args.iter().map(|it| format!(" {}", text::quoted(it))).collect();
        json!({ "name": name, "arguments": arguments, "expect": expect })
    };
    let options = &job.options;
    let further = options.executables.iter().map(|(name, it)| command(name, &it.args, &it.expect));
    Some(json!({
        "smoke": options.smoke,
        "workloads": options.workloads_for(job.cell.needs_gpu()),
        "main": command(&job.cell.artifact, &options.args, &options.expect),
        "further": further.collect::<Vec<_>>(),
    }))
}

/// A verdict keeps the status that it had, unless its image was revoked since.
fn past(entry: &TableEntry<'_>) -> Value {
    let verdict = entry.verdict;
    let is_revoked = entry.status == Status::Revoked;
    let status = if is_revoked { Status::Revoked } else { verdict.status };
    json!({
        "time": verdict.time.strftime("%Y-%m-%d %H:%M").to_string(),
        "status": status,
        "mark": mark(status),
        "note": if is_revoked { entry.note } else { words::past_note(entry) },
        "is_revoked": entry.is_revoked,
        "version": entry.build.and_then(|build| build.version()),
        "is_unreleased": entry.build.is_some_and(is_unreleased),
        "commit": entry.build.and_then(short_commit),
        "digest": entry.download().map(|download| download.archive.sha256.short()),
        "log": verdict.check.map(|check| check.log).or(entry.build.map(|build| build.log)).map(layout::log),
    })
}
