//! The one function that runs a job, whoever asked for it. It knows nothing of orders or queues.

pub(crate) mod build;
mod check;
mod files;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use jlkiln_dist::index;
use jlkiln_matrix::finding::first_error;
use jlkiln_matrix::job::{BuildJob, Job};
use jlkiln_matrix::record::{self, Image, Observed, Record, StoredRecord};
use jlkiln_matrix::{Blob, Finding, Status};

pub(crate) use self::files::JobFiles;
use crate::host::{self, Host, sandbox};
use crate::inspect::secrets::Redactor;
use crate::julia::drivers;
use crate::julia::process::{Failure, JobLog, Stop, settle};
use crate::{Context, Result};

/// Where a job runs.
#[derive(Clone, Copy)]
pub(crate) struct JobContext<'a> {
    pub context: &'a Context,
    pub host: &'a Host,
    pub files: &'a JobFiles<'a>,
    /// The user's own folders, which a check must not see if this machine has them.
    pub source_folders: &'a [PathBuf],
}

/// The parts of its record that a job fills in as it goes.
#[derive(Default)]
struct RecordDraft {
    log: JobLog,
    /// What is worth saying, whether or not the job passes.
    warnings: Vec<Finding>,
    image: Option<Image>,
    observed: Option<Observed>,
}

/// Runs `job`, and leaves its record, log and archive in the results of `job_context`.
///
/// The record names this jlkiln's drivers, whichever the job was written for.
pub(crate) fn run(job_context: JobContext<'_>, job: &Job) -> Result<StoredRecord> {
    let job = job.clone().with_jlkiln(drivers::digest());
    let started = Instant::now();
    let mut draft = RecordDraft::default();
    let ending = match &job {
        Job::Build(build) => {
            job_context.context.start("Building", &job);
            build::run(job_context, build, &mut draft)
        }
        Job::Check(check) => {
            job_context.context.start("Checking", &job);
            check::run(job_context, check, &mut draft)
        }
    };
    let failure = settle(ending)?.err();
    draft.finish(job, failure, job_context.host, started.elapsed(), job_context.files)
}

/// Records a build that is known to fail, without starting it.
pub(crate) fn refuse(
    job: &BuildJob,
    failure: Failure,
    log: &str,
    files: &JobFiles<'_>,
) -> Result<StoredRecord> {
    let mut draft = RecordDraft::default();
    for line in log.lines() {
        draft.log.line(line);
    }
    let job = Job::Build(Box::new(job.clone()));
    draft.finish(job, Some(failure), &host::host(), Duration::ZERO, files)
}

/// Stops the job if any of `findings` is an error, and otherwise keeps them among its `warnings`.
fn add_findings(warnings: &mut Vec<Finding>, findings: Vec<Finding>) -> Result<(), Stop> {
    if first_error(&findings).is_some() {
        return Err(Stop::Failed(findings.into()));
    }
    warnings.extend(findings);
    Ok(())
}

impl RecordDraft {
    fn finish(
        self,
        job: Job,
        failure: Option<Failure>,
        host: &Host,
        elapsed: Duration,
        files: &JobFiles<'_>,
    ) -> Result<StoredRecord> {
        let status = failure.as_ref().map_or(Status::Pass, |failure| failure.status);
        let mut findings = failure.map(|failure| failure.findings).unwrap_or_default();
        findings.extend(self.warnings);
        findings.sort_by_key(|finding| finding.severity);

        let mut log = format!("{}== {status}\n", self.log.text());
        for error in findings.iter().filter(|finding| finding.is_error()) {
            log += &format!("{}: {}\n", error.cause, error.message);
        }
        let log = Redactor::default().clean(&log);
        let record = Record {
            format: record::FORMAT,
            job,
            status,
            findings,
            machine: host.machine.clone(),
            isolation: sandbox::isolation(),
            jlkiln: Some(env!("CARGO_PKG_VERSION").into()),
            finished: index::now(),
            seconds: elapsed.as_millis() as f64 / 1000.0,
            peak_memory: self.log.peak_memory,
            log: Blob::of(log.as_bytes()),
            image: self.image,
            observed: self.observed,
            seal: None,
        };
        files.put_record(record, &log)
    }
}
