use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;

use jlkiln_agent::locking::Mode;
use jlkiln_agent::pipeline::{self, Entry, Options, Summary};
use jlkiln_agent::project::Project;
use jlkiln_agent::{Result, probe};
use jlkiln_dist::client::Client;
use jlkiln_dist::table::{self, Row};
use jlkiln_matrix::Status;
use serde::Serialize;

use crate::failure::Code;
use crate::output::{self, Output, quoted};
use crate::signals;
use crate::stores::{Owned, Writing};

/// Build, check and publish every cell that this machine can serve
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    store: Writing,
    /// Fail if jlkiln.lock is missing or out of date
    #[arg(long)]
    locked: bool,
    /// Build again from empty caches, even if nothing changed
    #[arg(long)]
    force: bool,
    /// Check again, even where the same bytes have passed
    #[arg(long)]
    recheck: bool,
    /// Fail if any cell stays untested
    #[arg(long)]
    require_all: bool,
    /// A root file system of another distribution, to serve its cells too. May be repeated
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    store: String,
    store_id: &'a str,
    public_key: &'a PathBuf,
}

pub fn run(args: &Args, output: &Output) -> Result<Code> {
    let (project, mut context) = (Project::open(&args.dir)?, output.context()?);
    signals::cancel_on_interrupt(&context)?;
    let hosts = probe::hosts(&args.root)?;
    let owned = args.store.open(&mut context, output, Some(&project), true)?;
    let mode = if args.locked { Mode::Locked } else { Mode::Keep };
    let options = Options { hosts: &hosts, mode, force: args.force, recheck: args.recheck };
    let publisher = owned.publisher();
    let (mut summary, index) = pipeline::run(&context, &project, &publisher, &options)?;
    // This machine has just signed that store, so its own `fetch` takes it for the right one.
    Client::open(&owned.store, &publisher.key.public(), Some(&index.store.id), &context.home.seen_stores())?;

    let planned: BTreeSet<_> =
        summary.checks.iter().chain(&summary.skipped).map(|entry| entry.subject.clone()).collect();
    let rows: Vec<Row<'_>> = table::rows(&index).into_iter().filter(|row| planned.contains(row.cell)).collect();
    let flaky: BTreeSet<_> =
        rows.iter().filter(|row| row.current.status == Status::Flaky).map(|row| row.cell).collect();
    for entry in summary.checks.iter_mut().filter(|entry| entry.record.is_some() && flaky.contains(&entry.subject)) {
        entry.status = Status::Flaky;
    }
    let report = Report {
        summary: &summary,
        store: owned.store.to_string(),
        store_id: &index.store.id,
        public_key: &owned.public_key_file,
    };
    output.data(&report, || describe(output, &summary, &rows, &owned));
    summary.errors.iter().for_each(|error| output.progress.error(error));
    let untested = summary.checks.iter().filter(|entry| entry.status == Status::Untested).count();
    if args.require_all && untested > 0 {
        output.progress.error(&format!("`--require-all` was given, and cells stayed untested: {untested}."));
    }
    let failed = summary.checks.iter().any(|entry| entry.status.is_negative()) || (args.require_all && untested > 0);
    Ok(if summary.errors.is_empty() { Code::negative_if(failed) } else { Code::Infrastructure })
}

fn explain<T: std::fmt::Display>(text: &mut String, output: &Output, entry: &Entry<T>, owned: &Owned) {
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
        let _ = writeln!(text, "Log: {}/{log}\n", owned.store);
    }
}

fn describe(output: &Output, summary: &Summary, rows: &[Row<'_>], owned: &Owned) -> String {
    let mut text = String::from("\n");
    summary.builds.iter().for_each(|entry| explain(&mut text, output, entry, owned));
    summary.checks.iter().for_each(|entry| explain(&mut text, output, entry, owned));
    text += &output::table(&rows.iter().map(Row::summary).collect::<Vec<_>>());
    let is_untested = |row: &&Row<'_>| row.current.status == Status::Untested;
    if summary.checks.iter().filter(|entry| entry.status == Status::Untested).count()
        > rows.iter().filter(is_untested).count()
    {
        text += "Cells that this machine did not run show their earlier verdict.\n";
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
