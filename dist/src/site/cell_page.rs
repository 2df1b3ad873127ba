//! One cell: its verdict, the evidence, the real machine, and its history.

use jlkiln_matrix::record::Record;
use jlkiln_matrix::{Digest, Status, project, text};
use serde_json::{Value, json};

use super::{Site, mark, page_of};
use crate::client::{MAX_LOG_SIZE, read_record};
use crate::store::layout;
use crate::table::{Row, TableEntry};
use crate::{Error, Result};

const LOG_LINES: usize = 60;
const HISTORY_LENGTH: usize = 30;
const FINDINGS_SHOWN: usize = 100;

/// A damaged object leaves a gap on the page. `verify` reports it, and it must not stop a
/// publication.
fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Refused(_)) => Ok(None),
        other => other.map(Some),
    }
}

impl Site<'_> {
    pub(super) fn write_cell_page(&self, row: &Row<'_>) -> Result<()> {
        let TableEntry { verdict, status, note, .. } = row.current;
        let built = self.record(verdict.build)?;
        let checked = self.record(verdict.check.map(|check| check.record))?;
        let decisive = match status {
            Status::Untested => None,
            _ => checked.as_ref().or(built.as_ref()),
        };
        let findings: Vec<_> =
            checked.iter().chain(&built).flat_map(|record| &record.findings).collect();
        let last_pass = row.history.iter().rev().find(|entry| entry.verdict.status == Status::Pass);
        let passed = match last_pass {
            Some(pass) if status.is_negative() => self.record(pass.verdict.build)?,
            _ => None,
        };
        let download = row.last_good.and_then(|entry| entry.download().zip(entry.build));
        let second = row.current.download().and_then(|download| download.second_build);
        let second = second.map(|second| second.record);
        let cuda = row.cell.cuda.map(|cuda| format!(" --cuda {cuda}")).unwrap_or_default();
        let page = json!({
            "cell": row.cell,
            "title": row.cell.to_string(),
            "status": status,
            "mark": mark(status),
            "note": note,
            "findings": &findings[..findings.len().min(FINDINGS_SHOWN)],
            "more_findings": findings.len().saturating_sub(FINDINGS_SHOWN),
            "download": download.map(|(download, build)| json!({
                "archive": layout::archive(download.archive.sha256),
                "attestation": layout::attestation(download.archive.sha256),
                "sha256": download.archive.sha256,
                "size": text::size(download.archive.size),
                "glibc": download.glibc,
                "reproduced": download.second_build.is_some(),
                "fetch": format!(
                    "jlkiln fetch {} --julia {}{cuda} {}",
                    row.cell.artifact,
                    build.julia,
                    self.store_arguments(),
                ),
            })),
            "check": checked.as_ref().zip(verdict.check).map(|(record, check)| run(record, check.record)),
            "build": built.as_ref().zip(verdict.build).map(|(record, digest)| run(record, digest)),
            "second_build": self.record(second)?.zip(second).map(|(record, digest)| run(&record, digest)),
            "log": decisive.map(|record| self.log_tail(record)).transpose()?,
            "changes": passed.as_ref().zip(built.as_ref()).map(|(then, now)| changed_pins(then, now)),
            "history": row.history.iter().rev().take(HISTORY_LENGTH).map(past).collect::<Vec<_>>(),
        });
        self.render(&page_of(row.cell), "cell.html", &page)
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

fn run(record: &Record, digest: Digest) -> Value {
    json!({
        "machine": record.machine,
        "isolation": record.isolation,
        "observed": record.observed,
        "origin": record.build_job().map(|job| &job.origin),
        "julia": record.build_job().map(|job| &job.julia),
        "backend": record.backend(),
        "fallback_reason": record.fallback_reason(),
        "reproducible": record.recipe().is_some(),
        "irreproducible_reason": record.irreproducible_reason(),
        "builder": record.builder(),
        "workload_gpu": record.image.as_ref().and_then(|it| Some(&it.gpu_trace.as_ref()?.gpu)),
        "repaired": record.image.as_ref().map(|image| image.repaired.len()),
        "seconds": format!("{:.1}", record.seconds),
        "memory": text::size(record.peak_memory),
        "record": layout::record(digest),
        "log": layout::log(record.log.sha256),
    })
}

fn past(entry: &TableEntry<'_>) -> Value {
    let verdict = entry.verdict;
    json!({
        "time": verdict.time.strftime("%Y-%m-%d %H:%M").to_string(),
        "status": entry.status,
        "mark": mark(entry.status),
        "note": entry.note,
        "julia": entry.build.map(|build| &build.julia),
        "log": verdict.check.map(|check| check.log).or(entry.build.map(|build| build.log)).map(layout::log),
    })
}

fn changed_pins(then: &Record, now: &Record) -> Vec<String> {
    let (Some(then), Some(now)) = (then.build_job(), now.build_job()) else { return Vec::new() };
    let mut lines = Vec::new();
    if then.julia.version != now.julia.version {
        lines.push(format!("Julia {} → {}", then.julia.version, now.julia.version));
    }
    if let (Some(old), Some(new)) = (&then.origin.commit, &now.origin.commit)
        && old != new
    {
        lines.push(format!("commit {} → {}", text::clip(old, 12), text::clip(new, 12)));
    }
    lines.extend(project::differences(&then.packages, &now.packages));
    lines.extend(jlkiln_matrix::lock::drift(&then.inputs, &now.inputs));
    lines
}
