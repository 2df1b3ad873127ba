//! The one function that runs a job, whoever asked for it.

use std::time::Instant;

use jlkiln_dist::index;
use jlkiln_dist::store::{Body, layout};
use jlkiln_matrix::job::Job;
use jlkiln_matrix::order::{Answer, Build};
use jlkiln_matrix::record::{self, Image, Observed, Record};
use jlkiln_matrix::{Blob, Digest, Finding, Status};

use crate::probe::{self, Host};
use crate::scan::secrets::Redactor;
use crate::staging::Staging;
use crate::transcript::{Failure, Transcript, settle};
use crate::{Context, Error, Event, Result, build, check, sandbox};

const ATTEMPTS: u32 = 3;

/// A record, and the digest under which it is stored.
#[derive(Clone, Debug)]
pub struct Finished {
    pub digest: Digest,
    pub record: Record,
}

/// What a job's work came to.
#[derive(Default)]
pub(crate) struct Yield {
    pub failure: Option<Failure>,
    /// What is worth saying, whether or not it passed.
    pub warnings: Vec<Finding>,
    pub image: Option<Image>,
    pub observed: Option<Observed>,
}

/// Runs `job` on `host`, and leaves its record, log and archive in staging.
pub fn run(context: &Context, job: Job, staging: &Staging<'_>, host: &Host) -> Result<Finished> {
    let (started, mut transcript, mut result) = (Instant::now(), Transcript::new(), Yield::default());
    context.start(if matches!(job, Job::Build(_)) { "Building" } else { "Checking" }, &job);
    let outcome = match &job {
        Job::Build(job) => build::run(context, job, staging, host, &mut transcript, &mut result),
        Job::Check(job) => check::run(context, job, staging, host, &mut transcript, &mut result),
    };
    result.failure = settle(outcome)?.err();
    finish(context, job, staging, host, result, &transcript, started)
}

/// Runs `job`, and again if the machine or a server lets it down. If they keep doing so, that is the answer.
pub(crate) fn attempt(context: &Context, job: &Job, staging: &Staging<'_>, host: &Host) -> Result<Answer> {
    for attempt in 1.. {
        let reason = match run(context, job.clone(), staging, host) {
            Err(Error::Infrastructure(reason) | Error::Store(jlkiln_dist::Error::Unavailable(reason))) => reason,
            other => return other.map(|finished| Answer::Ran(finished.digest)),
        };
        if attempt == ATTEMPTS || reason.contains("no space") {
            return Ok(Answer::Broken(Redactor::default().clean(&reason)));
        }
        context.emit(Event::Warning(&format!("{reason} Trying again.")));
    }
    unreachable!("the last attempt returns")
}

/// As [`attempt`], for a farm, where another machine waits for an answer whatever goes wrong with this one.
pub(crate) fn answer(context: &Context, job: &Job, staging: &Staging<'_>, host: &Host) -> Result<Answer> {
    attempt(context, job, staging, host).or_else(broken)
}

pub(crate) fn broken(error: Error) -> Result<Answer> {
    match error {
        Error::Cancelled => Err(error),
        _ => Ok(Answer::Broken(Redactor::default().clean(&error.to_string()))),
    }
}

/// Records `build` without starting it, if it is known to fail.
pub(crate) fn refuse(context: &Context, build: &Build, staging: &Staging<'_>) -> Result<Option<Finished>> {
    let Build::Refused { job, status, findings, log } = build.clone() else { return Ok(None) };
    let mut transcript = Transcript::new();
    log.lines().for_each(|line| transcript.line(line));
    let result = Yield { failure: Some(Failure { status, findings }), ..Yield::default() };
    finish(context, Job::Build(job), staging, &probe::host(), result, &transcript, Instant::now()).map(Some)
}

fn finish(
    context: &Context,
    job: Job,
    staging: &Staging<'_>,
    host: &Host,
    result: Yield,
    transcript: &Transcript,
    started: Instant,
) -> Result<Finished> {
    let Failure { status, mut findings } =
        result.failure.unwrap_or(Failure { status: Status::Pass, findings: Vec::new() });
    findings.extend(result.warnings);
    findings.sort_by_key(|finding| finding.severity);
    let verdicts: String =
        findings.iter().filter(|f| f.is_error()).map(|f| format!("{}: {}\n", f.cause, f.message)).collect();
    let log = Redactor::default().clean(&format!("{}== {status}\n{verdicts}", transcript.text()));
    let record = Record {
        format: record::FORMAT,
        job,
        status,
        findings,
        machine: host.machine.clone(),
        isolation: sandbox::isolation(),
        finished: index::now(),
        seconds: (started.elapsed().as_secs_f64() * 1000.0).round() / 1000.0,
        peak_memory: transcript.peak_memory,
        log: Blob::of(log.as_bytes()),
        image: result.image,
        observed: result.observed,
    };
    let bytes = Redactor::clean_json(&record.to_bytes());
    let digest = Digest::of(&bytes);
    staging.store.put(&layout::log(record.log.sha256), Body::Bytes(log.as_bytes()))?;
    staging.store.put(&layout::record(digest), Body::Bytes(&bytes))?;
    let record = staging.record(digest)?;
    context.emit(Event::Finished(&record));
    Ok(Finished { digest, record })
}
