//! Which tasks of an order can run, given the answers so far.
//!
//! `run`, `job` and `submit` all ask here. They differ only in how a job gets to a machine.

use std::collections::BTreeMap;

use super::{BuildDecision, Order, Task, TaskKind};
use crate::Status;
use crate::record::job::Job;
use crate::record::{Record, StoredRecord};

/// An [`Answer`](crate::order::Answer) whose record has been read, and compared with its job.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "nearly every answer has a record")]
pub enum AcceptedAnswer {
    Ran(StoredRecord),
    Untested(String),
    Broken(String),
}

/// A reused result counts as an answer.
pub type Answers = BTreeMap<Task, AcceptedAnswer>;

/// The tasks that have no answer and wait for nothing, in the order's own sequence.
///
/// A build waits for nothing. A check waits for its build to pass, and so does a second build.
pub fn ready(order: &Order, answers: &Answers) -> impl Iterator<Item = Task> {
    order.builds().flat_map(move |(build, _)| ready_of(order, answers, build))
}

/// Those of [`ready`] that belong to `build`. An answer changes no others.
pub fn ready_of(order: &Order, answers: &Answers, build: Task) -> Vec<Task> {
    let mut tasks = Vec::new();
    if matches!(order.build_item(build).build, BuildDecision::Wanted(_)) {
        tasks.push(build);
    }
    if passed_build(answers, build).is_some() {
        let open = order.checks(build).filter(|(_, check)| check.is_open());
        tasks.extend(open.map(|(task, _)| task));
        tasks.extend(order.second_build(build));
    }
    tasks.retain(|task| !answers.contains_key(task));
    tasks
}

/// The job of `task`. A check has none until its build has passed, since it names the image.
pub fn job(order: &Order, answers: &Answers, task: Task) -> Option<Job> {
    let item = order.build_item(task);
    if let Some(cell) = order.cell(task) {
        let build = passed_build(answers, task.its_build())?;
        let image = build.record.image.as_ref()?;
        return Some(item.smoke.as_ref()?.job(cell, build.digest, &image.archive));
    }
    match &item.build {
        BuildDecision::Wanted(job) if task.kind == TaskKind::SecondBuild => {
            let first = passed_build(answers, task.its_build())?;
            Some(Job::Build(Box::new(job.clone().repeating(first))))
        }
        BuildDecision::Wanted(job) | BuildDecision::Refused { job, .. } => {
            Some(Job::Build(job.clone()))
        }
        BuildDecision::Reused(_) | BuildDecision::Unprepared(_) => None,
    }
}

/// The record of `build`, if it made an image.
pub fn passed_build(answers: &Answers, build: Task) -> Option<&StoredRecord> {
    match answers.get(&build)? {
        AcceptedAnswer::Ran(stored) if stored.record.image.is_some() => Some(stored),
        _ => None,
    }
}

/// Takes `stored` as the answer to `asked`, unless it is the record of something else.
pub fn accept(asked: &Job, stored: StoredRecord) -> AcceptedAnswer {
    match objection(asked, &stored.record) {
        Some(reason) => reject(&reason),
        None => AcceptedAnswer::Ran(stored),
    }
}

pub fn reject(reason: &str) -> AcceptedAnswer {
    AcceptedAnswer::Broken(format!("the result was not accepted: {reason}"))
}

fn objection(asked: &Job, record: &Record) -> Option<String> {
    // Another release of jlkiln may have run it. Its record then says so.
    let expected = match record.job.jlkiln_digest() {
        Some(drivers) => asked.clone().with_jlkiln(drivers),
        None => asked.clone(),
    };
    match (&expected, &record.job) {
        _ if expected.id() != record.job.id() => Some("it is of another job".into()),
        (Job::Build(asked), Job::Build(ran))
            if asked.source != ran.source || asked.origin != ran.origin =>
        {
            Some("it is of other sources".into())
        }
        (Job::Build(_), _) if record.image.is_some() != (record.status == Status::Pass) => {
            Some("its status and its image disagree".into())
        }
        (Job::Build(asked), _) if asked.options.second_opinion && lacks_recipe(record) => {
            Some("its image is not reproducible".into())
        }
        (Job::Build(_), _) => None,
        (Job::Check(asked), _) => record.machine.mismatch(&asked.cell),
    }
}

fn lacks_recipe(record: &Record) -> bool {
    record.image.is_some() && record.recipe().is_none()
}
