//! The route of `jlkiln run`: every job that this machine can serve, one after another.

use jlkiln_dist::index::Index;
use jlkiln_dist::publish::{Publisher, check_names};
use jlkiln_dist::store::layout;
use jlkiln_matrix::order::schedule::{self, AcceptedAnswer, Answers};
use jlkiln_matrix::order::{Task, TaskKind, placement};
use jlkiln_matrix::record::job::Job;
use jlkiln_runner::host::{self, Host};
use jlkiln_runner::{Context, ErrorKind, Result};

use super::execute::{self, Executor};
use super::order::OrderRequest;
use super::outbox::OutboxEntry;
use super::{Options, RunSummary, StagedOrder, Staging, publish, summary};
use crate::project::Project;

/// Runs the plan of `project`, and publishes each build as soon as its checks have ended. Returns
/// what happened, and the index that now says so.
pub fn run(
    context: &Context,
    project: &Project,
    publisher: &Publisher<'_>,
    hosts: &[Host],
    options: Options,
) -> Result<(RunSummary, Index)> {
    project.check_files()?;
    let plan = project.plan()?;
    project.check_store(context, publisher.store)?;
    publisher.check_store()?;
    let index = publisher.current()?.map(|signed| signed.index);
    let staging = Staging::temporary(context, Some(publisher.store))?;
    let request = OrderRequest {
        project,
        plan: &plan,
        index: index.as_ref(),
        options,
        publishes: true,
        machines: Some(&host::machines(hosts)),
        occasion: String::new(),
        readable_store: None,
    };
    let mut run = LocalRun::new(context, &request, &staging, hosts)?;
    if let Some(index) = &index {
        check_names(publisher.store, index, &publish::order_info(context, &run.staged)?)?;
    }
    let index = run.run_and_publish(publisher).inspect_err(|_| run.say_what_is_kept())?;
    Ok((summary::summarise(&run.staged.order, &run.answers), index))
}

/// Runs the plan of `project` with no store and no key, and writes nothing in the project. What
/// passes stays in the outbox, where [`run`] finds it.
pub fn run_unpublished(
    context: &Context,
    project: &Project,
    hosts: &[Host],
    options: Options,
) -> Result<RunSummary> {
    project.check_files()?;
    let staging = Staging::temporary(context, None)?;
    let request = OrderRequest {
        project,
        plan: &project.plan()?,
        index: None,
        options,
        publishes: false,
        machines: Some(&host::machines(hosts)),
        occasion: String::new(),
        readable_store: None,
    };
    let mut run = LocalRun::new(context, &request, &staging, hosts)?;
    for build in run.builds() {
        run.run_build(build)?;
    }
    Ok(summary::summarise(&run.staged.order, &run.answers))
}

struct LocalRun<'a> {
    context: &'a Context,
    staged: StagedOrder<'a>,
    hosts: &'a [Host],
    options: Options,
    answers: Answers,
    /// The outbox's entries for the jobs that have run and are not published yet.
    unpublished: Vec<OutboxEntry>,
}

impl<'a> LocalRun<'a> {
    fn new(
        context: &'a Context,
        request: &OrderRequest<'_>,
        staging: &'a Staging<'a>,
        hosts: &'a [Host],
    ) -> Result<Self> {
        let staged = StagedOrder::write(context, request, staging)?;
        let answers = staged.first_answers(context)?;
        let options = request.options;
        Ok(Self { context, staged, hosts, options, answers, unpublished: Vec::new() })
    }

    fn builds(&self) -> Vec<Task> {
        self.staged.order.builds().map(|(build, _)| build).collect()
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
        let machines = host::machines(self.hosts);
        let host = match placement::machine_for(&self.staged.order, task, &machines) {
            Ok(position) => &self.hosts[position],
            Err(reason) => return Ok(AcceptedAnswer::Untested(reason)),
        };
        let assignment = self.staged.assignment(&self.answers, task);
        let outbox = OutboxEntry::of(self.context, &assignment.job);
        if self.options.recheck && matches!(assignment.job, Job::Check(_)) {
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
