//! A run's result, on the commit and in the step's summary.

use std::fmt::Write;
use std::time::Instant;

use jlkiln_agent::pipeline::RunSummary;
use jlkiln_agent::project::Project;
use jlkiln_dist::index::Index;
use jlkiln_dist::index::table::{self, Row};
use jlkiln_dist::site::markdown;
use jlkiln_dist::store::GitHubSettings;
use jlkiln_dist::store::github::api::{Api, Method, PATIENCE};
use jlkiln_matrix::Status;
use serde_json::json;

use super::annotations::{self, Annotation};
use super::{MAX_FILE_ENTRY, Workflow, append, variable};
use crate::exit::ExitCode;
use crate::output::progress::Progress;

const MAX_CHECK_SUMMARY: usize = 65_000;
const ANNOTATIONS_PER_REQUEST: usize = 50;

pub struct CommitReport<'a> {
    pub summary: &'a RunSummary,
    pub index: &'a Index,
    /// The rows of this run's cells.
    pub rows: &'a [Row<'a>],
    pub code: ExitCode,
    pub name: &'a str,
    pub project: Option<&'a Project>,
}

impl CommitReport<'_> {
    /// Such as `3 pass, 1 fail`. It has seven parts at most, so it fits a status's 140 characters.
    fn title(&self) -> String {
        let mut statuses: Vec<Status> = self
            .summary
            .checks
            .iter()
            .chain(&self.summary.skipped)
            .map(|entry| entry.status)
            .collect();
        statuses.sort();
        let counts: Vec<String> = statuses
            .chunk_by(|a, b| a == b)
            .map(|same| format!("{} {}", same.len(), same[0]))
            .collect();
        if counts.is_empty() { "no cells".into() } else { counts.join(", ") }
    }

    /// Green means that every cell that can run has passed.
    fn conclusion(&self) -> &'static str {
        let statuses = || self.summary.checks.iter().map(|entry| entry.status);
        match self.code {
            ExitCode::Success
                if statuses().any(|s| s == Status::Pass)
                    && statuses().all(|s| s != Status::Untested) =>
            {
                "success"
            }
            ExitCode::Success => "neutral",
            _ => "failure",
        }
    }

    /// At most `limit` bytes. Failures come first, so that they are the last rows to be cut.
    fn markdown(&self, limit: usize) -> String {
        let mut cells: Vec<table::CellSummary<'_>> = self.rows.iter().map(Row::summary).collect();
        // The table keeps a cell's earlier verdict. That of this commit must not pass for it.
        let untested = self.summary.checks.iter().filter(|entry| entry.status == Status::Untested);
        for entry in untested {
            if let Ok(at) = cells.binary_search_by_key(&&entry.subject, |cell| cell.cell) {
                cells[at].status = Status::Untested;
                cells[at].note = entry.reason.as_deref();
            }
        }
        cells.sort_by_key(|cell| (!cell.status.is_negative(), cell.status != Status::Untested));
        let mut text = format!("### {}: {}\n\n", self.name, self.title());
        if self.index.store.url.starts_with("http") {
            let _ = writeln!(
                text,
                "[The table, with logs and downloads]({}/index.html)\n",
                self.index.store.url
            );
        }
        let table = markdown(&cells);
        for (shown, line) in table.split_inclusive('\n').enumerate() {
            if text.len() + line.len() + 100 > limit {
                return text + &format!("\nAnd {} more cells.\n", table.lines().count() - shown);
            }
            text += line;
        }
        text
    }
}

impl Workflow {
    /// The results are published by now, so whatever fails here is only a warning.
    pub fn report(&self, report: &CommitReport<'_>, progress: &Progress) {
        let written =
            append("GITHUB_STEP_SUMMARY", &report.markdown(MAX_FILE_ENTRY)).map_err(Into::into);
        if let Err(error) = written.and(self.set_output("conclusion", report.conclusion())) {
            progress.warn(&format!("the step has no summary or outputs: {error}"));
        }
        let summary = report.summary;
        let findings = summary
            .builds
            .iter()
            .map(|entry| &entry.findings)
            .chain(summary.checks.iter().map(|entry| &entry.findings));
        let notes = annotations::of(findings.flatten(), report.name, report.project);
        let sent = self.send(report, &notes).unwrap_or_else(|reason| {
            progress.warn(&format!(
                "the results are published, but not all shown on the commit: {reason}"
            ));
            false
        });
        if !sent {
            annotations::as_commands(&notes).iter().for_each(|command| progress.raw(command));
        }
    }

    /// Makes a check run, or a commit status if the token allows only that. Returns whether the
    /// notes were sent.
    fn send(&self, report: &CommitReport<'_>, notes: &[Annotation]) -> Result<bool, String> {
        let api = api()?;
        let commit = self.commit().ok_or("GITHUB_SHA is not set")?;
        let name = format!("jlkiln: {}", report.name);
        let title = report.title();
        let table = report.markdown(MAX_CHECK_SUMMARY);
        let output = |notes: &[Annotation]| json!({ "title": title, "summary": table, "annotations": notes });
        let mut batches = notes.chunks(ANNOTATIONS_PER_REQUEST);
        let run = json!({
            "name": name,
            "head_sha": commit,
            "status": "completed",
            "conclusion": report.conclusion(),
            "output": output(batches.next().unwrap_or_default()),
        });
        let created = match api.send(Method::POST, "/check-runs", &run) {
            Ok(created) => created,
            Err(failure) if failure.is_refusal() => {
                return set_status(&api, &commit, &name, report).map(|()| false);
            }
            Err(failure) => return Err(failure.reason),
        };
        let path = format!("/check-runs/{}", created["id"]);
        for batch in batches {
            let body = json!({ "output": output(batch) });
            api.send(Method::PATCH, &path, &body).map_err(|failure| failure.reason)?;
        }
        Ok(true)
    }
}

/// The whole report is worth no more waiting than one call of a store.
fn api() -> Result<Api, String> {
    let required = |name: &str| variable(name).ok_or_else(|| format!("{name} is not set"));
    let token = Some(required("GITHUB_TOKEN")?);
    let repository = required("GITHUB_REPOSITORY")?;
    let settings = GitHubSettings { api: Some(required("GITHUB_API_URL")?), token };
    let mut api = Api::new(&settings, &repository)?;
    api.deadline = Some(Instant::now() + PATIENCE);
    Ok(api)
}

fn set_status(
    api: &Api,
    commit: &str,
    name: &str,
    report: &CommitReport<'_>,
) -> Result<(), String> {
    let status = json!({
        // A status cannot be neutral. Its description says what stayed untested.
        "state": if report.code == ExitCode::Success { "success" } else { "failure" },
        "context": name,
        "description": report.title(),
        "target_url": page_of_run(),
    });
    let sent = api.send(Method::POST, &format!("/statuses/{commit}"), &status);
    sent.map(drop).map_err(|failure| format!("{}. Give the job `checks: write`.", failure.reason))
}

fn page_of_run() -> Option<String> {
    let server = variable("GITHUB_SERVER_URL")?;
    let repository = variable("GITHUB_REPOSITORY")?;
    let run = variable("GITHUB_RUN_ID")?;
    Some(format!("{server}/{repository}/actions/runs/{run}"))
}
