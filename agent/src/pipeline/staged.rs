//! An order in its staging store, and the answers that it has there.

use jlkiln_dist::Error as StoreError;
use jlkiln_dist::signing::seal;
use jlkiln_matrix::Digest;
use jlkiln_matrix::order::schedule::{self, AcceptedAnswer, Answers};
use jlkiln_matrix::order::{Answer, BuildDecision, Order, Task};
use jlkiln_matrix::record::job::Job;
use jlkiln_matrix::record::{StoredRecord, recipe};
use jlkiln_runner::process::Failure;
use jlkiln_runner::{Context, Error, Event, Result};

use super::execute::Assignment;
use super::order::{self, OrderRequest};
use super::{RunSummary, Staging, summary};
use crate::job;

pub struct StagedOrder<'a> {
    pub staging: &'a Staging<'a>,
    pub id: Digest,
    pub order: Order,
}

impl<'a> StagedOrder<'a> {
    /// Writes the order. A build that is known to fail gets its record and its answer at once.
    pub(super) fn write(
        context: &Context,
        request: &OrderRequest<'_>,
        staging: &'a Staging<'a>,
    ) -> Result<Self> {
        let order = order::write(context, request, staging)?;
        let id = staging.put_order(&order)?;
        for (_, item) in order.builds() {
            if let BuildDecision::Refused { job, status, findings, log } = &item.build {
                let files = staging.job_files(context)?;
                let failure = Failure { status: *status, findings: findings.clone() };
                let refused = job::refuse(job, failure, log, &files)?;
                staging.receive(context, &files, &refused.record)?;
                staging.put_answer(id, job.id(), &Answer::Ran(refused.digest))?;
                context.emit(Event::Finished(&refused.record));
            }
        }
        Ok(Self { staging, id, order })
    }

    pub fn open(staging: &'a Staging<'a>, id: Digest) -> Result<Self> {
        Ok(Self { staging, id, order: staging.order(id)? })
    }

    /// What a machine is given for `task`, which must be ready.
    pub(crate) fn assignment(&self, answers: &Answers, task: Task) -> Assignment {
        Assignment {
            job: schedule::job(&self.order, answers, task).expect("a ready task has a job"),
            earlier_pass: self.order.check_item(task).and_then(|check| check.earlier_pass),
            source_folders: self.order.source_folders.clone(),
        }
    }

    /// Leaves `answer` in staging for the publisher, and returns it as the publisher will take it.
    pub(crate) fn put_answer(
        &self,
        context: &Context,
        job: &Job,
        answer: &Answer,
    ) -> Result<AcceptedAnswer> {
        context.wait_out_outage(|| {
            self.staging.put_answer(self.id, job.id(), answer)?;
            self.accept(job, answer.clone())
        })
    }

    /// The answers that the order came with: those of what it reuses, and of what it refuses.
    pub(crate) fn first_answers(&self, context: &Context) -> Result<Answers> {
        let asked = self.order.tasks();
        self.read_patiently(
            context,
            self.every_task().filter(|it| asked.binary_search(it).is_err()),
        )
    }

    /// Every answer that has come back so far.
    pub(super) fn all_answers(&self, context: &Context) -> Result<Answers> {
        self.read_patiently(context, self.every_task())
    }

    pub fn summary(&self) -> Result<RunSummary> {
        let mut answers = Answers::new();
        for task in self.every_task() {
            self.read_answer(&mut answers, task)?;
        }
        Ok(summary::summarise(&self.order, &answers))
    }

    /// Each build, followed by its checks.
    fn every_task(&self) -> impl Iterator<Item = Task> {
        self.order.builds().flat_map(|(build, _)| {
            let checks = self.order.checks(build).map(|(task, _)| task);
            std::iter::once(build).chain(checks).chain(self.order.second_build(build))
        })
    }

    fn read_patiently(
        &self,
        context: &Context,
        tasks: impl Iterator<Item = Task>,
    ) -> Result<Answers> {
        let mut answers = Answers::new();
        for task in tasks {
            context.wait_out_outage(|| self.read_answer(&mut answers, task))?;
        }
        Ok(answers)
    }

    /// Adds the answer to `task`, if it has one. That of its build must have been read.
    pub(super) fn read_answer(&self, answers: &mut Answers, task: Task) -> Result<()> {
        let check = self.order.check_item(task);
        if let (None, BuildDecision::Reused(record)) = (check, &self.order.build_item(task).build) {
            answers.insert(task, AcceptedAnswer::Ran(self.staging.stored_record(*record)?));
            return Ok(());
        }
        let Some(job) = schedule::job(&self.order, answers, task) else { return Ok(()) };
        let answer = match check.and_then(|check| check.reused) {
            Some(record) => Some(Answer::Ran(record)),
            None => self.staging.answer(self.id, job.id())?,
        };
        if let Some(answer) = answer {
            answers.insert(task, self.accept(&job, answer)?);
        }
        Ok(())
    }

    /// Reads the record that `answer` names. It must be whole, and be of this very job.
    fn accept(&self, job: &Job, answer: Answer) -> Result<AcceptedAnswer> {
        Ok(match answer {
            Answer::Untested(reason) => AcceptedAnswer::Untested(reason),
            Answer::Broken(reason) => AcceptedAnswer::Broken(reason),
            Answer::Ran(digest) => match self.staging.stored_record(digest) {
                Err(Error::Store(StoreError::Refused(fault))) => {
                    AcceptedAnswer::Broken(fault.to_string())
                }
                stored => self.accept_record(job, stored?)?,
            },
        })
    }

    fn accept_record(&self, job: &Job, stored: StoredRecord) -> Result<AcceptedAnswer> {
        let build = match job {
            Job::Build(build) if build.options.second_opinion => build,
            _ => return Ok(schedule::accept(job, stored)),
        };
        let first = build.repeats.as_ref().map(|first| self.staging.record(first.record));
        let first = first.transpose()?;
        let objection = match &stored.record {
            // A failure gets nothing signed, whoever reports it.
            record if record.image.is_none() => None,
            record if seal::is_forged(record) => Some("its machine's signature is forged".into()),
            record => recipe::objection(record, first.as_ref(), &self.order.builders),
        };
        Ok(match objection {
            Some(reason) => schedule::reject(&reason),
            None => schedule::accept(job, stored),
        })
    }
}
