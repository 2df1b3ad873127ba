//! The one function that runs a job, whoever asked for it. It knows nothing of orders or queues.

use std::time::{Duration, Instant};

use jlkiln_dist::index;
use jlkiln_image::{compare, programs};
use jlkiln_matrix::record::job::{BuildJob, Job};
use jlkiln_matrix::record::{self, Image, Observed, Record, StoredRecord};
use jlkiln_matrix::{Blob, Finding, Status};
use jlkiln_runner::Result;
use jlkiln_runner::host::{self, Host, sandbox};
use jlkiln_runner::inspect::secrets::Redactor;
use jlkiln_runner::job::{JobContext, JobFiles};
use jlkiln_runner::process::{Failure, JobLog, Stop, split_failure};

use crate::check;

/// How a job went.
#[derive(Default)]
struct Outcome {
    failure: Option<Failure>,
    image: Option<Image>,
    observed: Option<Observed>,
    elapsed: Duration,
}

/// Runs `job`, and leaves its record, log and archive in the results of `job_context`.
///
/// The record names this jlkiln, whichever the job was written for.
pub(crate) fn run(job_context: JobContext<'_>, job: &Job) -> Result<StoredRecord> {
    let JobContext { context, host, files, log, .. } = job_context;
    let job = job.clone().with_jlkiln(programs::digest());
    let started = Instant::now();
    let mut outcome = Outcome::default();
    let ending = match &job {
        Job::Build(build_job) => {
            context.start("Building", &job);
            build(job_context, build_job).map(|image| outcome.image = Some(image))
        }
        Job::Check(check_job) => {
            context.start("Checking", &job);
            check::run(job_context, check_job, &mut outcome.observed)
        }
    };
    outcome.failure = split_failure(ending)?.err();
    outcome.elapsed = started.elapsed();
    write_record(job, outcome, log, host, files)
}

fn build(job_context: JobContext<'_>, job: &BuildJob) -> Result<Image, Stop> {
    job_context.log.add_findings(job.repairs.clone())?;
    let image = jlkiln_image::build(job_context, job)?;
    compare::require_agreement(job_context, job, &image)?;
    // Otherwise a crash at start-up would wait for a GPU to be found.
    let machine = &job_context.host.machine;
    let can_start = machine.cpu_mismatch(&image.cpu_floor(job.options.cpu_baseline())).is_none();
    if !job.gpu_cells.is_empty() && machine.gpus.is_empty() && can_start {
        check::start_only(job_context, &image.archive)?;
    }
    Ok(image)
}

/// Records a build that is known to fail, without starting it.
pub(crate) fn refuse(
    job: &BuildJob,
    failure: Failure,
    text: &str,
    files: &JobFiles<'_>,
) -> Result<StoredRecord> {
    let log = JobLog::default();
    text.lines().for_each(|line| log.line(line));
    let outcome = Outcome { failure: Some(failure), ..Outcome::default() };
    write_record(Job::Build(Box::new(job.clone())), outcome, &log, &host::host(), files)
}

fn write_record(
    job: Job,
    outcome: Outcome,
    log: &JobLog,
    host: &Host,
    files: &JobFiles<'_>,
) -> Result<StoredRecord> {
    let Outcome { failure, image, observed, elapsed } = outcome;
    let status = failure.as_ref().map_or(Status::Pass, |failure| failure.status);
    let mut findings = failure.map(|failure| failure.findings).unwrap_or_default();
    findings.extend(log.warnings());
    findings.sort_by_key(|finding| finding.severity);
    let findings: Vec<Finding> = findings.into_iter().map(Finding::with_own_path).collect();

    let mut text = format!("{}== {status}\n", log.text());
    for error in findings.iter().filter(|finding| finding.is_error()) {
        text += &format!("{}: {}\n", error.cause, error.message);
    }
    let text = Redactor::default().clean(&text);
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
        peak_memory: log.peak_memory(),
        log: Blob::of(text.as_bytes()),
        image,
        observed,
        seal: None,
    };
    files.put_record(record, &text)
}
