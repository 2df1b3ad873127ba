//! `jlkiln submit`: an order's builds go to the queue, and each one's checks follow once it has passed.

use std::collections::BTreeMap;
use std::time::Duration;

use jlkiln_dist::files::random_id;
use jlkiln_matrix::job::{Job, JobId};
use jlkiln_matrix::order::{Answer, Build, Lot, Task};

use super::dispatch::{Answered, Dispatch};
use super::lane::Need;
use super::roll::Card;
use super::{Queue, Repository};
use crate::farm::Staged;
use crate::{Context, Event, Result, tally};

pub struct Terms {
    pub repository: Repository,
    /// How long an agent may be silent before its job goes to another.
    pub lease: Duration,
    /// How long a job waits while no agent that could take it is there, or while the server is away.
    pub patience: Duration,
    /// How long all the jobs together may take.
    pub timeout: Duration,
}

/// The listed system with the oldest libc that has an agent now, or else the oldest of all.
fn builder(lot: &Lot, cards: &[Card]) -> Need {
    let systems = lot.slots.iter().map(|slot| &slot.cell.os);
    let served = systems.filter(|os| cards.iter().any(|card| card.serves(&Need::Build((*os).clone()))));
    Need::Build(served.min_by_key(|os| os.age()).unwrap_or(&lot.os).clone())
}

/// Returns once every job has its answer in staging, and says which agent ran each task.
pub fn submit(context: &Context, queue: &Queue, staged: &Staged<'_>, terms: &Terms) -> Result<BTreeMap<Task, String>> {
    let cards = queue.call_roll(&terms.repository)?;
    if cards.is_empty() && !staged.order.tasks().is_empty() {
        context.emit(Event::Warning(&format!("no agent takes jobs for {} now.", terms.repository)));
    }
    let mut dispatch = Dispatch::new(context, queue, terms)?;
    let add = |dispatch: &mut Dispatch<'_, (Task, Job)>, task: Task, job: Job| -> Result<()> {
        let need = staged.order.cell(task).map_or_else(|| builder(&staged.order.lots[task.lot], &cards), Need::of);
        let JobId(id) = job.id();
        context.start("Queued", &job);
        let (name, file) = (format!("{}.{}", staged.id.short(), id.short()), staged.staging.put_job(&job)?);
        dispatch.add(name, need, Some(file), job.to_string(), (task, job));
        Ok(())
    };
    let add_checks = |dispatch: &mut Dispatch<'_, (Task, Job)>, lot: usize| {
        staged.checks(lot)?.into_iter().try_for_each(|(task, job)| add(dispatch, task, job))
    };
    for (index, lot) in staged.order.lots.iter().enumerate() {
        match &lot.build {
            Build::Wanted(job) => add(&mut dispatch, Task { lot: index, slot: None }, Job::Build(job.clone()))?,
            _ => add_checks(&mut dispatch, index)?,
        }
    }

    let mut agents = BTreeMap::new();
    while let answers = dispatch.next()?
        && !answers.is_empty()
    {
        for Answered { tag: (task, job), agent, answer } in answers {
            staged.staging.put_answer(staged.id, job.id(), &answer)?;
            agents.extend(agent.map(|agent| (task, agent)));
            match tally::accept(staged.staging, &job, answer)? {
                Ok(finished) => context.emit(Event::Finished(&finished.record)),
                Err(Answer::Untested(reason) | Answer::Broken(reason)) => {
                    context.start("Untested", format_args!("{job}: {reason}"))
                }
                Err(Answer::Ran(_)) => {}
            }
            if task.slot.is_none() {
                add_checks(&mut dispatch, task.lot)?;
            }
        }
    }
    context.check_cancelled()?;
    Ok(agents)
}

/// Sends `count` empty jobs through the queue, and says how many each agent answered.
pub fn ping(context: &Context, queue: &Queue, count: usize, terms: &Terms) -> Result<BTreeMap<String, usize>> {
    let (mut dispatch, batch) = (Dispatch::new(context, queue, terms)?, random_id());
    (0..count).for_each(|number| dispatch.add(format!("{batch}.{number}"), Need::Nothing, None, String::new(), ()));
    let mut counts = BTreeMap::new();
    while let answers = dispatch.next()?
        && !answers.is_empty()
    {
        answers
            .into_iter()
            .filter_map(|answered| answered.agent)
            .for_each(|agent| *counts.entry(agent).or_insert(0) += 1);
    }
    context.check_cancelled()?;
    Ok(counts)
}
