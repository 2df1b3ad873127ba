//! `jlkiln submit`: each task of an order goes to the queue as soon as it is ready.

use std::collections::BTreeMap;
use std::time::Duration;

use jlkiln_dist::files::random_id;
use jlkiln_matrix::config::BuilderId;
use jlkiln_matrix::order::schedule::{self, AcceptedAnswer, Answers};
use jlkiln_matrix::order::{Answer, Order, Task, TaskKind, placement};
use jlkiln_matrix::record::job::{Job, JobId};
use jlkiln_matrix::record::machine::Machine;
use jlkiln_runner::{Context, Event, Result};

use super::dispatch::{Answered, Dispatcher, NewJob};
use super::messages::JobMessage;
use super::subjects::Requirement;
use super::{AgentInfo, JobType, Queue, Repository};
use crate::pipeline::StagedOrder;
use crate::pipeline::execute::Assignment;

pub struct SubmitOptions {
    pub repository: Repository,
    /// How long an agent may be silent before its job goes to another.
    pub lease: Duration,
    /// How long a job waits while no agent that could take it is there, or while the server is
    /// away.
    pub patience: Duration,
    /// How long all the jobs together may take.
    pub timeout: Duration,
}

/// Returns once every job has its answer in staging, and says which agent ran each task.
pub fn submit(
    context: &Context,
    queue: &Queue,
    staged: &StagedOrder<'_>,
    options: &SubmitOptions,
) -> Result<BTreeMap<Task, String>> {
    let order = &staged.order;
    let agents = queue.discover_agents(&options.repository)?;
    if agents.is_empty() && !order.tasks().is_empty() {
        context.warn(format_args!("no agent takes jobs for {} now.", options.repository));
    }
    let mut dispatcher = Dispatcher::new(context, queue, options)?;
    let mut answers = staged.first_answers(context)?;
    let mut ready: Vec<Task> = schedule::ready(order, &answers).collect();
    let mut ran_by = BTreeMap::new();
    loop {
        for task in ready.drain(..) {
            let assignment = staged.assignment(&answers, task);
            let requirement = if task.kind == TaskKind::SecondBuild {
                let agents =
                    context.wait_out_outage(|| queue.discover_agents(&options.repository))?;
                second_builder(order, &answers, task, &agents).map(Requirement::BuildOn)
            } else {
                Some(requirement(order, task, &agents))
            };
            let Some(requirement) = requirement else {
                let answer = Answer::Untested(NO_SECOND_BUILDER.into());
                let accepted = staged.put_answer(context, &assignment.job, &answer)?;
                report(context, order, task, &assignment.job, &accepted);
                continue;
            };
            context.start("Queued", &assignment.job);
            dispatcher.add(NewJob {
                label: assignment.job.to_string(),
                requirement,
                message: context.wait_out_outage(|| message(staged, &assignment))?,
                tag: (task, assignment.job),
            });
        }
        if !dispatcher.has_open_jobs() {
            context.check_cancelled()?;
            return Ok(ran_by);
        }
        for Answered { tag: (task, job), agent, answer } in dispatcher.next_answers()? {
            let accepted = staged.put_answer(context, &job, &answer)?;
            report(context, order, task, &job, &accepted);
            answers.insert(task, accepted);
            if task.kind == TaskKind::Build {
                ready.extend(schedule::ready_of(order, &answers, task));
            }
            ran_by.extend(agent.map(|agent| (task, agent)));
        }
    }
}

/// A build asks for the system that placement chooses among the agents that are there now.
fn requirement(order: &Order, task: Task, agents: &[AgentInfo]) -> Requirement {
    if let Some(cell) = order.cell(task) {
        return Requirement::of(cell);
    }
    let builders = agents.iter().filter(|it| !it.draining && it.only != Some(JobType::Check));
    let machines: Vec<&Machine> = builders.flat_map(|agent| &agent.machines).collect();
    if let Some((cell, _)) = placement::workload_machine(order, task, &machines) {
        return Requirement::GpuBuild(cell.os.clone(), cell.cuda, cell.driver.clone());
    }
    match placement::machine_for(order, task, &machines) {
        Ok(position) => Requirement::Build(machines[position].os.clone()),
        // An agent may still come.
        Err(_) => Requirement::Build(order.build_item(task).os.clone()),
    }
}

const NO_SECOND_BUILDER: &str = "no other agent that may build for x86-64 Linux is there";

/// The least busy agent whose opinion of the build of `task` counts.
fn second_builder(
    order: &Order,
    answers: &Answers,
    task: Task,
    agents: &[AgentInfo],
) -> Option<BuilderId> {
    let first = schedule::passed_build(answers, task.its_build())?.record.builder();
    let platform = order.build_item(task).target.platform;
    let counts = |agent: &&AgentInfo| {
        Some(&agent.builder) != first.as_ref()
            && (order.builders.is_empty() || order.builders.contains(&agent.builder))
            && agent.serves(&Requirement::BuildOn(agent.builder.clone()))
            && agent.machines.first().is_some_and(|machine| machine.os.platform() == platform)
    };
    Some(agents.iter().filter(counts).min_by_key(|agent| agent.jobs.len())?.builder.clone())
}

/// Puts the job in staging, and returns the message that leads to it.
fn message(staged: &StagedOrder<'_>, assignment: &Assignment) -> Result<JobMessage> {
    let JobId(id) = assignment.job.id();
    Ok(JobMessage {
        name: format!("{}.{}", staged.id.short(), id.short()),
        job: Some(staged.staging.put_job(&assignment.job)?),
        earlier_pass: assignment.earlier_pass,
        source_folders: assignment.source_folders.clone(),
    })
}

fn report(context: &Context, order: &Order, task: Task, job: &Job, answer: &AcceptedAnswer) {
    let earlier_pass = order.check_item(task).and_then(|check| check.earlier_pass);
    match answer {
        AcceptedAnswer::Ran(stored) if Some(stored.digest) == earlier_pass => {
            context.start("Fresh", job)
        }
        AcceptedAnswer::Ran(stored) => context.emit(Event::Finished(&stored.record)),
        AcceptedAnswer::Untested(reason) | AcceptedAnswer::Broken(reason) => {
            context.start("Untested", format_args!("{job}: {reason}"));
        }
    }
}

/// Sends `count` empty jobs through the queue, and says how many each agent answered.
pub fn ping(
    context: &Context,
    queue: &Queue,
    count: usize,
    options: &SubmitOptions,
) -> Result<BTreeMap<String, usize>> {
    let mut dispatcher = Dispatcher::new(context, queue, options)?;
    let batch = random_id();
    for number in 0..count {
        dispatcher.add(NewJob {
            tag: (),
            label: String::new(),
            requirement: Requirement::Nothing,
            message: JobMessage { name: format!("{batch}.{number}"), ..JobMessage::default() },
        });
    }
    let mut counts = BTreeMap::new();
    while dispatcher.has_open_jobs() {
        for agent in dispatcher.next_answers()?.into_iter().filter_map(|answered| answered.agent) {
            *counts.entry(agent).or_insert(0) += 1;
        }
    }
    context.check_cancelled()?;
    Ok(counts)
}
