//! From an order and its answers to a summary, and to the outcomes that may be signed.

use jlkiln_dist::publish::Outcome;
use jlkiln_dist::store::layout;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::finding::first_error;
use jlkiln_matrix::job::Job;
use jlkiln_matrix::order::{Answer, Build, Lot, Slot};
use jlkiln_matrix::plan::{Cell, Target};
use jlkiln_matrix::record::Observed;
use jlkiln_matrix::{Digest, Finding, Status};
use serde::Serialize;

use crate::jobs::Finished;
use crate::staging::Staging;
use crate::{Error, Result};

/// What became of one build or check of the plan.
#[derive(Clone, Debug, Serialize)]
pub struct Entry<T> {
    #[serde(flatten)]
    pub subject: T,
    pub status: Status,
    pub cached: bool,
    pub findings: Vec<Finding>,
    /// Why it was not run, or why a build was not reused.
    pub reason: Option<String>,
    pub record: Option<Digest>,
    /// Paths in the store.
    pub log: Option<String>,
    pub archive: Option<String>,
    pub seconds: Option<f64>,
    pub peak_memory: Option<u64>,
    pub repaired: Vec<String>,
    /// The backend that really built the image, and why that was not the chained one.
    pub backend: Option<Backend>,
    pub fallback_reason: Option<String>,
    pub observed: Option<Observed>,
}

impl<T> Entry<T> {
    fn not_run(subject: T, status: Status, reason: &str) -> Self {
        let reason = Some(reason.into());
        Self {
            subject,
            status,
            cached: false,
            findings: Vec::new(),
            reason,
            record: None,
            log: None,
            archive: None,
            seconds: None,
            peak_memory: None,
            repaired: Vec::new(),
            backend: None,
            fallback_reason: None,
            observed: None,
        }
    }

    fn of(subject: T, Finished { digest, record }: &Finished, cached: bool) -> Self {
        Self {
            subject,
            status: record.status,
            cached,
            findings: record.findings.clone(),
            reason: None,
            record: Some(*digest),
            log: Some(layout::log(record.log.sha256)),
            archive: record.image.as_ref().map(|image| layout::archive(image.archive.blob.sha256)),
            seconds: Some(record.seconds),
            peak_memory: Some(record.peak_memory),
            repaired: record.image.iter().flat_map(|image| image.repaired.clone()).collect(),
            backend: record.backend(),
            fallback_reason: record.fallback_reason().map(String::from),
            observed: record.observed.clone(),
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub builds: Vec<Entry<Target>>,
    pub checks: Vec<Entry<Cell>>,
    /// The cells that a rule excludes.
    pub skipped: Vec<Entry<Cell>>,
    /// What went wrong with the machine, not with the project.
    pub errors: Vec<String>,
}

/// Gives the answer to a job, by running it or by looking it up.
pub(crate) type Ask<'a> = &'a dyn Fn(&Job) -> Result<Answer>;

/// The record that `answer` names, if it is whole and is of this very job. Otherwise, why there is none.
pub(crate) fn accept(staging: &Staging<'_>, job: &Job, answer: Answer) -> Result<Result<Finished, Answer>> {
    let Answer::Ran(digest) = answer else { return Ok(Err(answer)) };
    let record = match staging.record(digest) {
        Err(Error::Store(jlkiln_dist::Error::Refused(refusal))) => return Ok(Err(Answer::Broken(refusal.to_string()))),
        other => other?,
    };
    let fault = match (job, &record.job) {
        _ if job.id() != record.job.id() => Some("it is of another job".into()),
        (Job::Build(asked), Job::Build(ran)) if (&asked.source, &asked.origin) != (&ran.source, &ran.origin) => {
            Some("it is of other sources".into())
        }
        (Job::Build(_), _) if record.image.is_some() != (record.status == Status::Pass) => {
            Some("its status and its image disagree".into())
        }
        (Job::Check(asked), _) => record.machine.mismatch(&asked.cell),
        _ => None,
    };
    Ok(match fault {
        Some(fault) => Err(Answer::Broken(format!("the result was not accepted: {fault}"))),
        None => Ok(Finished { digest, record }),
    })
}

#[derive(Default)]
pub(crate) struct Tally {
    pub summary: Summary,
    /// Not published yet.
    pub outcomes: Vec<Outcome>,
}

impl Tally {
    pub fn unsupported(&mut self, cell: &Cell, reason: &str) {
        self.summary.skipped.push(Entry::not_run(cell.clone(), Status::Unsupported, reason));
        self.outcomes.push(Outcome::Unsupported { cell: cell.clone(), reason: reason.into() });
    }

    fn untested(&mut self, cell: &Cell, reason: &str, build: Option<Digest>) {
        self.summary.checks.push(Entry::not_run(cell.clone(), Status::Untested, reason));
        self.outcomes.push(Outcome::Untested { cell: cell.clone(), reason: reason.into(), build });
    }

    pub fn unbuilt(&mut self, lot: &Lot, reason: &str) {
        self.summary.builds.push(Entry::not_run(lot.target.clone(), Status::Untested, reason));
        lot.slots.iter().for_each(|slot| self.untested(&slot.cell, reason, None));
    }

    /// A job that the farm let down is noted, and the others go on.
    fn hear(&mut self, staging: &Staging<'_>, job: &Job, ask: Ask<'_>) -> Result<Result<Finished, String>> {
        Ok(accept(staging, job, ask(job)?)?.map_err(|answer| match answer {
            Answer::Broken(reason) => {
                self.summary.errors.push(format!("{job}: {reason}"));
                reason
            }
            Answer::Untested(reason) => reason,
            Answer::Ran(_) => unreachable!("a record is accepted, or found broken"),
        }))
    }

    pub fn lot(&mut self, staging: &Staging<'_>, lot: &Lot, ask: Ask<'_>) -> Result<()> {
        let built = match &lot.build {
            Build::Wanted(job) | Build::Refused { job, .. } => self.hear(staging, &Job::Build(job.clone()), ask)?,
            Build::Reused(digest) => Ok(Finished { digest: *digest, record: staging.record(*digest)? }),
            Build::Unprepared(reason) => Err(reason.clone()),
        };
        match built {
            Ok(built) => {
                let entry = Entry::of(lot.target.clone(), &built, matches!(lot.build, Build::Reused(_)));
                self.summary.builds.push(Entry { reason: lot.change.clone(), ..entry });
                lot.slots.iter().try_for_each(|slot| self.slot(staging, lot, slot, &built, ask))?;
            }
            Err(reason) => self.unbuilt(lot, &reason),
        }
        Ok(())
    }

    fn slot(&mut self, staging: &Staging<'_>, lot: &Lot, slot: &Slot, built: &Finished, ask: Ask<'_>) -> Result<()> {
        let cell = &slot.cell;
        let (Some(image), Some(smoke)) = (&built.record.image, &lot.smoke) else {
            let findings = first_error(&built.record.findings).into_iter().cloned().collect();
            let entry = Entry::not_run(cell.clone(), built.record.status, "its build did not pass");
            self.summary.checks.push(Entry { findings, ..entry });
            self.outcomes.push(Outcome::BuildFailed { cell: cell.clone(), build: built.digest });
            return Ok(());
        };
        if let Some(advisory) = first_error(&slot.obstacles) {
            let entry = Entry::not_run(cell.clone(), Status::Unsupported, &advisory.message);
            self.summary.checks.push(Entry { findings: slot.obstacles.clone(), ..entry });
            self.outcomes.push(Outcome::Unsupported { cell: cell.clone(), reason: advisory.message.clone() });
            return Ok(());
        }
        let ask = |job: &Job| slot.reused.map_or_else(|| ask(job), |record| Ok(Answer::Ran(record)));
        match self.hear(staging, &smoke.job(cell, built.digest, &image.archive), &ask)? {
            Ok(checked) => {
                self.summary.checks.push(Entry::of(cell.clone(), &checked, slot.reused.is_some()));
                self.outcomes.push(Outcome::Checked { check: checked.digest });
            }
            Err(reason) => self.untested(cell, &reason, Some(built.digest)),
        }
        Ok(())
    }
}
