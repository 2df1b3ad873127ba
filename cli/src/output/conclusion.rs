//! How a command that has published ends: what it prints, what it tells GitHub, and its exit code.

use std::collections::BTreeSet;
use std::path::Path;

use jlkiln_agent::pipeline::RunSummary;
use jlkiln_agent::project::Project;
use jlkiln_dist::client::Client;
use jlkiln_dist::index::Index;
use jlkiln_dist::index::table::{self, Row};
use jlkiln_matrix::Status;
use jlkiln_matrix::text::quoted;
use jlkiln_runner::{Context, Result};
use serde::Serialize;

use super::Output;
use crate::args::stores::SignedStore;
use crate::exit::ExitCode;
use crate::github::{CommitReport, Workflow};

#[derive(Serialize)]
struct JsonReport<'a> {
    #[serde(flatten)]
    summary: &'a RunSummary,
    store: String,
    store_id: &'a str,
    public_key: &'a Path,
}

pub struct Conclusion<'a> {
    pub signed: &'a SignedStore,
    pub project: Option<&'a Project>,
    pub workflow: Option<&'a Workflow>,
    pub require_all: bool,
}

impl Conclusion<'_> {
    pub fn report(
        &self,
        context: &Context,
        output: &Output,
        mut summary: RunSummary,
        index: &Index,
    ) -> Result<ExitCode> {
        self.signed.deploy(output);
        self.remember_store(context, index)?;
        let rows = rows_of(&summary, index);
        mark_flaky(&mut summary, &rows);
        let json = JsonReport {
            summary: &summary,
            store: self.signed.store.to_string(),
            store_id: &index.store.id,
            public_key: &self.signed.public_key_file,
        };
        output.data(&json, || self.describe(output, &summary, &rows, index));
        let code = show_errors(output, &summary, self.project, self.require_all);
        if let Some(workflow) = self.workflow {
            let report = CommitReport {
                summary: &summary,
                index,
                rows: &rows,
                code,
                name: &self.signed.name,
                project: self.project,
            };
            workflow.report(&report, &output.progress);
        }
        Ok(code)
    }

    /// This machine has just signed that store, so its own `fetch` takes it for the right one.
    fn remember_store(&self, context: &Context, index: &Index) -> Result<()> {
        let key = self.signed.publisher().key.public();
        let memory = context.home.seen_stores();
        context.wait_out_outage(|| {
            Client::open(&self.signed.store, &key, Some(&index.store.id), &memory)?;
            Ok(())
        })
    }

    fn describe(
        &self,
        output: &Output,
        summary: &RunSummary,
        rows: &[Row<'_>],
        index: &Index,
    ) -> String {
        let store = &self.signed.store;
        let address =
            if store.is_always_public() { index.store.url.clone() } else { store.to_string() };
        let mut text = output.jobs(summary, &address);
        text += &super::table(&rows.iter().map(Row::summary).collect::<Vec<_>>());
        let never_tested = rows.iter().filter(|row| row.current.status == Status::Untested).count();
        if untested(summary) > never_tested {
            text += "Cells that were not run show their earlier verdict.\n";
        }
        format!(
            "{text}\nTable: {address}/index.html\nNext:  {}\n",
            self.next_step(summary, &address)
        )
    }

    fn next_step(&self, summary: &RunSummary, address: &str) -> String {
        if let Some(passed) = summary.checks.iter().find(|check| check.status == Status::Pass) {
            let name = &passed.subject.artifact;
            let store = quoted(address);
            let key = quoted(&self.signed.public_key_file.to_string_lossy());
            format!("jlkiln fetch {name} --store {store} --key {key}\n       jlkiln exec {name}")
        } else if summary.all_unsupported().is_some() {
            "change the config, then `jlkiln run`".into()
        } else if summary.checks.iter().any(|check| check.status.is_negative()) {
            "fix the cause above, then `jlkiln run`".into()
        } else {
            "`jlkiln run` on a machine that matches these cells. `jlkiln doctor` shows this one."
                .into()
        }
    }
}

/// Shows what went wrong beside the cells themselves, and returns the run's exit code.
pub fn show_errors(
    output: &Output,
    summary: &RunSummary,
    project: Option<&Project>,
    require_all: bool,
) -> ExitCode {
    for error in &summary.errors {
        output.progress.error(error);
    }
    let untested = untested(summary);
    let is_incomplete = require_all && untested > 0;
    if is_incomplete {
        let fault = format!("`--require-all` was given, and cells stayed untested: {untested}.");
        output.progress.error(&fault);
    }
    let unsupported = summary.all_unsupported();
    if let Some(cell) = unsupported {
        let reason = cell.reason.as_deref().unwrap_or_default();
        let line = project.and_then(|project| project.point_at_unsupported(&cell.subject, reason));
        let fault = format!("every cell is unsupported.\n{}", line.as_deref().unwrap_or(reason));
        output.progress.error(&fault);
    }
    ExitCode::of_summary(summary).max(ExitCode::negative_if(is_incomplete || unsupported.is_some()))
}

fn untested(summary: &RunSummary) -> usize {
    summary.checks.iter().filter(|check| check.status == Status::Untested).count()
}

/// The table's rows for the cells of this run.
fn rows_of<'a>(summary: &RunSummary, index: &'a Index) -> Vec<Row<'a>> {
    let jobs = summary.checks.iter().chain(&summary.skipped);
    let cells: BTreeSet<_> = jobs.map(|check| &check.subject).collect();
    table::rows(index).into_iter().filter(|row| cells.contains(row.cell)).collect()
}

/// Only the store's history shows that a check is flaky.
fn mark_flaky(summary: &mut RunSummary, rows: &[Row<'_>]) {
    let flaky = rows.iter().filter(|row| row.current.status == Status::Flaky);
    let cells: BTreeSet<_> = flaky.map(|row| row.cell).collect();
    for check in &mut summary.checks {
        if check.record.is_some() && cells.contains(&check.subject) {
            check.status = Status::Flaky;
        }
    }
}
