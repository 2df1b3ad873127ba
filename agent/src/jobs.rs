//! The one function that runs a job, whoever asked for it.

use std::path::Path;
use std::time::Instant;

use jlkiln_dist::archive::{self, Listing};
use jlkiln_dist::client::read_record;
use jlkiln_dist::files::{Scratch, random_id};
use jlkiln_dist::store::{Body, Store, layout};
use jlkiln_dist::{index, install};
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::job::Job;
use jlkiln_matrix::record::{self, Image, Observed, Record};
use jlkiln_matrix::{Blob, Digest, Finding, Status};

use crate::probe::Host;
use crate::scan::secrets::Redactor;
use crate::transcript::{Failure, Transcript, settle};
use crate::{Context, Event, Result, build, check, sandbox};

/// Where jobs find their archives and leave their results, unsigned.
pub struct Staging<'a> {
    pub store: Store,
    /// Holds the results of earlier runs.
    published: Option<&'a Store>,
    pub scratch: Scratch,
}

impl<'a> Staging<'a> {
    /// Staging for one run on one machine.
    pub fn temporary(context: &Context, published: Option<&'a Store>) -> Result<Self> {
        let scratch = context.home.scratch()?;
        Ok(Self { store: Store::folder(&scratch.join("staging"))?, published, scratch })
    }

    fn holder(&self, key: &str) -> Result<&Store> {
        Ok(if self.store.exists(key)? { &self.store } else { self.published.unwrap_or(&self.store) })
    }

    pub fn record(&self, digest: Digest) -> Result<Record> {
        Ok(read_record(self.holder(&layout::record(digest))?, digest)?)
    }

    /// Whether the archive of `record` is still there. In a folder, where that is cheap, it must be whole too.
    pub(crate) fn holds_image(&self, record: &Record) -> bool {
        let (Some(image), Some(store)) = (&record.image, self.published) else { return false };
        let (blob, key) = (image.archive.blob, layout::archive(image.archive.blob.sha256));
        if store.local_path().is_some() {
            store.verify(&key, blob).is_ok()
        } else {
            store.exists(&key).unwrap_or(false)
        }
    }

    /// Frees the room that results take, once they are published.
    pub(crate) fn clear(&self) -> Result<()> {
        Ok(self.store.local_path().map_or(Ok(()), jlkiln_dist::files::remove_tree)?)
    }

    pub(crate) fn put_archive(&self, listing: &Listing, key_of: fn(Digest) -> String) -> Result<Archive> {
        let file = self.scratch.join(&random_id());
        let archive = archive::pack(listing, &file)?;
        self.store.put_moving(&key_of(archive.blob.sha256), &file)?;
        Ok(archive)
    }

    /// Verifies and unpacks an archive, by the code that `fetch` uses.
    pub(crate) fn unpack(&self, key_of: fn(Digest) -> String, archive: &Archive, folder: &Path) -> Result<()> {
        let key = key_of(archive.blob.sha256);
        let downloads = self.scratch.join(&random_id());
        Ok(install::unpack_verified(self.holder(&key)?, &key, archive, &downloads, folder, &|_| {})?)
    }
}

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

/// Records a build that is known to fail, without starting it.
pub(crate) fn refuse(
    context: &Context,
    job: Job,
    staging: &Staging<'_>,
    host: &Host,
    failure: Failure,
    log: &str,
) -> Result<Finished> {
    let mut transcript = Transcript::new();
    log.lines().for_each(|line| transcript.line(line));
    finish(
        context,
        job,
        staging,
        host,
        Yield { failure: Some(failure), ..Yield::default() },
        &transcript,
        Instant::now(),
    )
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
