//! What a machine does with a job, by whichever route it got it: reuse a result or run the job, and
//! bring the results to staging.

use std::path::PathBuf;

use jlkiln_dist::Error as StoreError;
use jlkiln_image::programs;
use jlkiln_matrix::order::{Answer, reuse};
use jlkiln_matrix::record::job::Job;
use jlkiln_matrix::record::{Record, StoredRecord};
use jlkiln_matrix::{Digest, Status};
use jlkiln_runner::host::{Host, sandbox};
use jlkiln_runner::inspect::secrets::Redactor;
use jlkiln_runner::job::{JobContext, JobFiles};
use jlkiln_runner::process::JobLog;
use jlkiln_runner::{Context, Error, Event, Result, retry};

use super::Staging;
use super::outbox::OutboxEntry;
use crate::job;

/// How often a job is started, if each time ends in a transient error.
const ATTEMPTS: usize = 3;

/// A job, with what its order says about it.
pub(crate) struct Assignment {
    pub job: Job,
    /// The record of a pass that may hold on this machine too.
    pub earlier_pass: Option<Digest>,
    /// The user's own folders, which a check must not see.
    pub source_folders: Vec<PathBuf>,
}

/// A farm machine's answer, on its way to whoever waits for it.
pub(crate) struct Reply {
    pub answer: Answer,
    outbox: Option<OutboxEntry>,
}

impl Reply {
    /// Until this is called, the job's results stay in the outbox: without the answer, nobody
    /// would find them in staging.
    pub fn confirm_stored(&self) {
        if let Some(outbox) = &self.outbox {
            outbox.discard();
        }
    }

    /// Tells of `error`. Being cancelled is no answer.
    pub fn of_error(error: Error) -> Result<Self> {
        match error {
            Error::Cancelled => Err(error),
            _ => Ok(Answer::Broken(reason(&error)).into()),
        }
    }
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Self {
        Self { answer, outbox: None }
    }
}

/// One machine at work on jobs from one staging store.
pub(crate) struct Executor<'a> {
    pub context: &'a Context,
    pub staging: &'a Staging<'a>,
    pub host: &'a Host,
}

impl Executor<'_> {
    /// For a farm, where another machine waits for an answer whatever goes wrong on this one.
    /// It fails only if it is cancelled.
    pub fn answer(&self, assignment: &Assignment) -> Result<Reply> {
        let outbox = Some(OutboxEntry::of(self.context, &assignment.job));
        match self.execute(assignment) {
            Ok(stored) => Ok(Reply { answer: Answer::Ran(stored.digest), outbox }),
            Err(error) => Reply::of_error(error),
        }
    }

    /// Returns once the results are in staging. A pass also stays in the outbox.
    pub(super) fn execute(&self, assignment: &Assignment) -> Result<StoredRecord> {
        let job = &assignment.job;
        if let Some(pass) = self.earlier_pass(assignment)? {
            self.context.start("Fresh", job);
            return Ok(pass);
        }
        let files = self.staging.job_files(self.context)?;
        let outbox = OutboxEntry::of(self.context, job);
        let stored = match outbox.restore(&files, |kept| self.may_take_kept(job, &kept.record))? {
            Some(kept) => {
                self.context
                    .start("Kept", format_args!("{job}, from a run that was not published"));
                kept
            }
            None => {
                let stored = self.run(assignment, &files)?;
                if stored.record.status == Status::Pass
                    && let Err(error) = outbox.keep(&files)
                {
                    self.context.warn(format_args!("{job} is lost if this run stops: {error}"));
                }
                self.context.emit(Event::Finished(&stored.record));
                stored
            }
        };
        self.staging.receive(self.context, &files, &stored.record)?;
        Ok(stored)
    }

    /// Runs the job whatever has been done before, and keeps nothing but what is in staging.
    pub(crate) fn execute_anew(&self, assignment: &Assignment) -> Result<StoredRecord> {
        let files = self.staging.job_files(self.context)?;
        let stored = self.run(assignment, &files)?;
        self.context.emit(Event::Finished(&stored.record));
        self.staging.receive(self.context, &files, &stored.record)?;
        Ok(stored)
    }

    fn run(&self, assignment: &Assignment, files: &JobFiles<'_>) -> Result<StoredRecord> {
        let Self { context, host, .. } = *self;
        if assignment.job.jlkiln_digest() != Some(programs::digest()) {
            context.warn(OTHER_RELEASE);
        }
        retry::times(context, ATTEMPTS, || {
            let (log, source_folders) = (&JobLog::default(), &assignment.source_folders);
            job::run(JobContext { context, host, files, log, source_folders }, &assignment.job)
        })
    }

    fn earlier_pass(&self, assignment: &Assignment) -> Result<Option<StoredRecord>> {
        let Some(digest) = assignment.earlier_pass else { return Ok(None) };
        match self.context.wait_out_outage(|| self.staging.stored_record(digest)) {
            Ok(pass) => Ok(self.pass_holds(&pass.record).then_some(pass)),
            // Its record is missing or damaged, so the check runs.
            Err(Error::Store(StoreError::Refused(_))) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn may_take_kept(&self, job: &Job, kept: &Record) -> bool {
        match job {
            Job::Build(build) => !build.fresh,
            Job::Check(_) => self.pass_holds(kept),
        }
    }

    fn pass_holds(&self, pass: &Record) -> bool {
        pass.check_job().is_some_and(|check| {
            reuse::pass_holds(pass, &check.cell, &self.host.machine, sandbox::isolation())
        })
    }
}

const OTHER_RELEASE: &str = "this job was written by another release of jlkiln. Its record names \
    this one, so the other will not reuse the result.";

/// `error` in words that may be published.
pub(super) fn reason(error: &Error) -> String {
    Redactor::default().clean(&error.with_advice())
}
