//! How a command that has published ends: what it prints, what it tells GitHub, and its exit code.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;

use jlkiln_agent::project::Project;
use jlkiln_agent::tally::{Entry, Summary};
use jlkiln_agent::{Context, Result};
use jlkiln_dist::client::Client;
use jlkiln_dist::index::Index;
use jlkiln_dist::store::Store;
use jlkiln_dist::table::{self, Row};
use jlkiln_matrix::Status;
use jlkiln_matrix::text::quoted;
use serde::Serialize;

use crate::failure::Code;
use crate::github::{Verdict, Workflow};
use crate::output::{self, Output};
use crate::stores::Owned;

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    store: String,
    store_id: &'a str,
    public_key: &'a PathBuf,
}

pub struct Ending<'a> {
    pub owned: &'a Owned,
    pub project: Option<&'a Project>,
    pub workflow: Option<&'a Workflow>,
    pub require_all: bool,
}

impl Ending<'_> {
    pub fn conclude(&self, context: &Context, output: &Output, (mut summary, index): (Summary, Index)) -> Result<Code> {
        let owned = self.owned;
        // This machine has just signed that store, so its own `fetch` takes it for the right one.
        Client::open(
            &owned.store,
            &owned.publisher().key.public(),
            Some(&index.store.id),
            &context.home.seen_stores(),
        )?;

        let planned: BTreeSet<_> =
            summary.checks.iter().chain(&summary.skipped).map(|entry| entry.subject.clone()).collect();
        let rows: Vec<Row<'_>> = table::rows(&index).into_iter().filter(|row| planned.contains(row.cell)).collect();
        let flaky: BTreeSet<_> =
            rows.iter().filter(|row| row.current.status == Status::Flaky).map(|row| row.cell).collect();
        for entry in summary.checks.iter_mut().filter(|entry| entry.record.is_some() && flaky.contains(&entry.subject))
        {
            entry.status = Status::Flaky;
        }
        let report = Report {
            summary: &summary,
            store: owned.store.to_string(),
            store_id: &index.store.id,
            public_key: &owned.public_key_file,
        };
        output.data(&report, || describe(output, &summary, &rows, owned));
        summary.errors.iter().for_each(|error| output.progress.error(error));
        let untested = summary.checks.iter().filter(|entry| entry.status == Status::Untested).count();
        if self.require_all && untested > 0 {
            output.progress.error(&format!("`--require-all` was given, and cells stayed untested: {untested}."));
        }
        let code = Code::of_summary(&summary).max(Code::negative_if(self.require_all && untested > 0));
        if let Some(workflow) = self.workflow {
            let verdict = Verdict {
                summary: &summary,
                index: &index,
                rows: &rows,
                code,
                name: &owned.name,
                project: self.project,
            };
            workflow.report(&verdict, &output.progress);
        }
        Ok(code)
    }
}

fn explain<T: std::fmt::Display>(text: &mut String, output: &Output, entry: &Entry<T>, store: &Store) {
    let repaired = entry.repaired.len();
    let worth_saying =
        entry.findings.iter().filter(|finding| finding.is_error() || output.verbose || finding.method.is_none());
    let findings: Vec<_> = worth_saying.cloned().collect();
    if let Some(log) = entry.log.as_ref().filter(|_| !entry.cached && (!findings.is_empty() || repaired > 0)) {
        let _ = write!(text, "{}:\n{}", entry.subject, output.findings(&findings));
        if repaired > 0 {
            let _ = writeln!(
                text,
                "Repaired {repaired} methods that hold or reach device code. `jlkiln scan` lists the leaks."
            );
        }
        let _ = writeln!(text, "Log: {store}/{log}\n");
    }
}

/// What is worth saying about each job. Their logs are in `store`.
pub fn findings(output: &Output, summary: &Summary, store: &Store) -> String {
    let mut text = String::from("\n");
    summary.builds.iter().for_each(|entry| explain(&mut text, output, entry, store));
    summary.checks.iter().for_each(|entry| explain(&mut text, output, entry, store));
    text
}

fn describe(output: &Output, summary: &Summary, rows: &[Row<'_>], owned: &Owned) -> String {
    let mut text = findings(output, summary, &owned.store);
    text += &output::table(&rows.iter().map(Row::summary).collect::<Vec<_>>());
    let is_untested = |row: &&Row<'_>| row.current.status == Status::Untested;
    if summary.checks.iter().filter(|entry| entry.status == Status::Untested).count()
        > rows.iter().filter(is_untested).count()
    {
        text += "Cells that were not run show their earlier verdict.\n";
    }
    let _ = writeln!(text, "\nTable: {}/index.html", owned.store);
    let (store, key) = (quoted(&owned.store.to_string()), quoted(&owned.public_key_file.to_string_lossy()));
    let _ = match summary.checks.iter().find(|entry| entry.status == Status::Pass) {
        Some(Entry { subject, .. }) => {
            writeln!(
                text,
                "Next:  jlkiln fetch {0} --store {store} --key {key}\n       jlkiln exec {0}",
                subject.artifact
            )
        }
        None if summary.checks.iter().any(|entry| entry.status.is_negative()) => {
            writeln!(text, "Next:  fix the cause above, then `jlkiln run`")
        }
        None => {
            writeln!(text, "Next:  `jlkiln run` on a machine that matches these cells. `jlkiln doctor` shows this one.")
        }
    };
    text
}
