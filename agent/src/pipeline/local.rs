//! The route of `jlkiln run`: every job that this machine can serve, one after another.

use jlkiln_dist::index::Index;
use jlkiln_dist::publish::{Publisher, check_names};
use jlkiln_dist::store::layout;
use jlkiln_matrix::order::schedule::{self, AcceptedAnswer, Answers};
use jlkiln_matrix::order::{Task, TaskKind, placement};
use jlkiln_matrix::plan::Plan;
use jlkiln_matrix::record::job::Job;
use jlkiln_runner::host::{self, Host};
use jlkiln_runner::{Context, ErrorKind, Result};

use super::execute::{self, Executor};
use super::order::OrderRequest;
use super::outbox::OutboxEntry;
use super::{Options, RunSummary, StagedOrder, Staging, logs, publish, summary};
use crate::project::Project;

/// What to run on this machine.
#[derive(Clone, Copy)]
pub struct LocalRequest<'a> {
    pub project: &'a Project,
    /// The cells of any other artifact stay as they are.
    pub artifacts: &'a [String],
    pub hosts: &'a [Host],
    pub options: Options,
}

/// Runs the project's plan, and publishes each build as soon as its checks have ended. Returns
/// what happened, and the index that now says so.
pub fn run(
    context: &Context,
    request: LocalRequest<'_>,
    publisher: &Publisher<'_>,
) -> Result<(RunSummary, Index)> {
    let project = request.project;
    project.check_files()?;
    let plan = project.plan()?;
    project.check_store(context, publisher.store)?;
    publisher.check_store()?;
    let index = publisher.current()?.map(|signed| signed.index);
    let staging = Staging::temporary(context, Some(publisher.store))?;
    let mut run = LocalRun::new(context, request, &plan, index.as_ref(), &staging)?;
    if let Some(index) = &index {
        check_names(publisher.store, index, &publish::order_info(context, &run.staged)?)?;
    }
    let index = run.run_and_publish(publisher).inspect_err(|_| run.say_what_is_kept())?;
    Ok((run.summary(), index))
}

/// Runs the project's plan with no store and no key, and writes nothing in the project. What
/// passes stays in the outbox, where [`run`] finds it.
pub fn run_unpublished(context: &Context, request: LocalRequest<'_>) -> Result<RunSummary> {
    let staging = Staging::temporary(context, None)?;
    run_into(context, request, &request.project.plan()?, &staging)
}

/// Runs `plan`, and leaves its results in `staging`, which has no published store behind it.
pub(super) fn run_into(
    context: &Context,
    request: LocalRequest<'_>,
    plan: &Plan,
    staging: &Staging<'_>,
) -> Result<RunSummary> {
    request.project.check_files()?;
    let mut run = LocalRun::new(context, request, plan, None, staging)?;
    for build in run.builds() {
        run.run_build(build)?;
    }
    let summary = run.summary();
    logs::keep(context, staging, &summary)?;
    Ok(summary)
}

struct LocalRun<'a> {
    context: &'a Context,
    staged: StagedOrder<'a>,
    request: LocalRequest<'a>,
    answers: Answers,
    /// The outbox's entries for the jobs that have run and are not published yet.
    unpublished: Vec<OutboxEntry>,
}

impl<'a> LocalRun<'a> {
    fn new(
        context: &'a Context,
        request: LocalRequest<'a>,
        plan: &Plan,
        index: Option<&Index>,
        staging: &'a Staging<'a>,
    ) -> Result<Self> {
        let order = OrderRequest {
            project: request.project,
            plan,
            artifacts: Some(request.artifacts),
            index,
            options: request.options,
            publishes: staging.published.is_some(),
            machines: Some(&host::machines(request.hosts)),
            occasion: String::new(),
            readable_store: None,
        };
        let staged = StagedOrder::write(context, &order, staging)?;
        let answers = staged.first_answers(context)?;
        Ok(Self { context, staged, request, answers, unpublished: Vec::new() })
    }

    fn builds(&self) -> Vec<Task> {
        let all = self.staged.order.builds();
        let wanted = all.filter(|(_, item)| self.request.artifacts.contains(&item.target.artifact));
        wanted.map(|(build, _)| build).collect()
    }

    fn summary(&self) -> RunSummary {
        let wanted = self.request.artifacts;
        let mut summary = summary::summarise(&self.staged.order, &self.answers);
        summary.builds.retain(|build| wanted.contains(&build.subject.artifact));
        summary.checks.retain(|check| wanted.contains(&check.subject.artifact));
        summary.skipped.retain(|check| wanted.contains(&check.subject.artifact));
        summary
    }

    fn run_and_publish(&mut self, publisher: &Publisher<'_>) -> Result<Index> {
        // A publication takes a while, so the builds with no new record share one at the end.
        let mut waiting = Vec::new();
        let mut index = None;
        for build in self.builds() {
            self.run_build(build)?;
            if self.unpublished.is_empty() {
                waiting.push(build);
            } else {
                index = Some(self.publish(&[build], publisher)?);
            }
        }
        match index {
            Some(index) if waiting.is_empty() => Ok(index),
            _ => self.publish(&waiting, publisher),
        }
    }

    /// Runs `build` if it is wanted, and then its checks.
    fn run_build(&mut self, build: Task) -> Result<()> {
        loop {
            let tasks = schedule::ready_of(&self.staged.order, &self.answers, build);
            if tasks.is_empty() {
                return Ok(());
            }
            for task in tasks {
                let answer = self.answer(task)?;
                self.answers.insert(task, answer);
            }
        }
    }

    fn answer(&mut self, task: Task) -> Result<AcceptedAnswer> {
        if task.kind == TaskKind::SecondBuild {
            let reason = "`run` has only one machine. `submit` and the Action can ask two";
            return Ok(AcceptedAnswer::Untested(reason.into()));
        }
        let machines = host::machines(self.request.hosts);
        let host = match placement::machine_for(&self.staged.order, task, &machines) {
            Ok(position) => &self.request.hosts[position],
            Err(reason) => return Ok(AcceptedAnswer::Untested(reason)),
        };
        let assignment = self.staged.assignment(&self.answers, task);
        let outbox = OutboxEntry::of(self.context, &assignment.job);
        if self.request.options.recheck && matches!(assignment.job, Job::Check(_)) {
            outbox.discard();
        }
        let executor = Executor { context: self.context, staging: self.staged.staging, host };
        match executor.execute(&assignment) {
            Ok(stored) => {
                if assignment.earlier_pass != Some(stored.digest) {
                    self.unpublished.push(outbox);
                }
                Ok(schedule::accept(&assignment.job, stored))
            }
            // The other jobs may fare better.
            Err(error) if error.kind() == ErrorKind::Infrastructure => {
                Ok(AcceptedAnswer::Broken(execute::reason(&error)))
            }
            Err(error) => Err(error),
        }
    }

    fn publish(&mut self, builds: &[Task], publisher: &Publisher<'_>) -> Result<Index> {
        self.context.check_cancelled()?;
        let index =
            publish::builds(self.context, &self.staged, &mut self.answers, builds, publisher)?;
        for entry in self.unpublished.drain(..) {
            entry.discard();
        }
        // A matrix may have many images, and the disk need hold only one at a time.
        for build in builds {
            if let Some(AcceptedAnswer::Ran(built)) = self.answers.get(build)
                && let Some(image) = &built.record.image
            {
                for (key, _) in layout::files_of(&image.archive) {
                    self.staged.staging.store.delete(&key)?;
                }
            }
        }
        Ok(index)
    }

    fn say_what_is_kept(&self) {
        let count = self.unpublished.iter().filter(|entry| entry.exists()).count();
        if count > 0 {
            let what =
                if count == 1 { "a finished job" } else { &format!("{count} finished jobs") };
            self.context.start("Keeping", format_args!("{what}, for the next run to publish"));
        }
    }
}
