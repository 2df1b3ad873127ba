//! The route of `stage`, `job` and `publish`, which may each run on another machine.
//!
//! They share nothing but a staging store and the order's id. Only the last has the key, and it
//! runs no Julia.

use jlkiln_dist::files;
use jlkiln_dist::index::Index;
use jlkiln_dist::publish::{Publisher, check_names};
use jlkiln_dist::store::{Body, layout};
use jlkiln_matrix::order::schedule::{self, Answers};
use jlkiln_matrix::order::{Answer, BuildDecision, Task, TaskKind, placement};
use jlkiln_runner::host::{self, Host};
use jlkiln_runner::{Context, Error, Result};

use super::execute::{Executor, Reply};
use super::order::OrderRequest;
use super::{Options, RunSummary, StagedOrder, Staging, publish, summary};
use crate::project::Project;

impl<'a> StagedOrder<'a> {
    /// Stages the jobs of `project`. What `index` lists is reused.
    ///
    /// The same project folder, index and `run` give the same order.
    pub fn new(
        context: &Context,
        project: &Project,
        staging: &'a Staging<'a>,
        index: Option<Index>,
        options: Options,
        run: &str,
        is_for_runners: bool,
    ) -> Result<Self> {
        project.check_files()?;
        let plan = project.plan()?;
        if let Some(store) = staging.published {
            project.check_store(context, store)?;
        }
        // Resolving takes a while, and a store that cannot be written should say so first.
        staging.store.put(&format!("{}jlkiln-probe", layout::PENDING), Body::Bytes(b""))?;
        let sequence = index.as_ref().map_or(0, |index| index.sequence);
        let again = if options.force || options.recheck { files::random_id() } else { "".into() };
        // Every runner of a workflow reaches GitHub.
        let public = staging.published.filter(|store| store.is_always_public() && is_for_runners);
        let request = OrderRequest {
            artifacts: None,
            project,
            plan: &plan,
            index: index.as_ref(),
            options,
            publishes: true,
            machines: None,
            occasion: format!("{sequence}/{run}/{again}"),
            readable_store: public.map(ToString::to_string),
        };
        let staged = Self::write(context, &request, staging)?;
        if let (Some(store), Some(index)) = (staging.published, &index)
            && let Err(error) = check_names(store, index, &publish::order_info(context, &staged)?)
        {
            context.warn(format_args!("`publish` will refuse this order: {error}"));
        }
        if public.is_none() {
            staged.copy_what_checks_need()?;
        }
        Ok(staged)
    }

    /// The machines of a farm need not be able to read the published store.
    fn copy_what_checks_need(&self) -> Result<()> {
        for (_, item) in self.order.builds() {
            let BuildDecision::Reused(build) = item.build else { continue };
            let open: Vec<_> = item.checks.iter().filter(|check| check.is_open()).collect();
            if !open.is_empty() {
                self.staging.copy_published(build)?;
            }
            for pass in open.iter().filter_map(|check| check.earlier_pass) {
                self.staging.copy_published(pass)?;
            }
        }
        Ok(())
    }

    /// Runs `task` here, even if it has an answer already, and leaves the new one in staging. A
    /// check whose build has not passed is left alone.
    pub fn work(&self, context: &Context, task: Task, hosts: &[Host]) -> Result<Answer> {
        if self.order.tasks().binary_search(&task).is_err() {
            let advice = "`jlkiln stage` lists its tasks.";
            return Err(Error::Usage(format!("the order has no task {task}. {advice}")));
        }
        let mut answers = Answers::new();
        if task.kind != TaskKind::Build {
            context.wait_out_outage(|| self.read_answer(&mut answers, task.its_build()))?;
        }
        if !schedule::ready_of(&self.order, &answers, task.its_build()).contains(&task) {
            return Ok(Answer::Untested("its build has not passed".into()));
        }
        let assignment = self.assignment(&answers, task);
        let first = schedule::passed_build(&answers, task.its_build());
        let first_builder = first.and_then(|first| first.record.builder());
        let host = if task.kind == TaskKind::SecondBuild
            && first_builder == Some(context.home.builder_id()?)
        {
            Err("this machine built the image, so it cannot give the second opinion".into())
        } else {
            self.host_for(task, hosts)
        };
        let reply = match host {
            Ok(host) => Executor { context, staging: self.staging, host }.answer(&assignment)?,
            Err(reason) => Reply::from(Answer::Broken(format!(
                "it went to the wrong runner: {reason}. Correct that runner's labels"
            ))),
        };
        self.put_answer(context, &assignment.job, &reply.answer)?;
        reply.confirm_stored();
        Ok(reply.answer)
    }

    /// Whoever asks for a build by its number may have it on a system that the matrix does not
    /// list. Its checks show where the image then starts.
    fn host_for<'h>(&self, task: Task, hosts: &'h [Host]) -> Result<&'h Host, String> {
        let is_own_platform = self.order.build_item(task).target.platform == host::PLATFORM;
        match placement::machine_for(&self.order, task, &host::machines(hosts)) {
            Ok(position) => Ok(&hosts[position]),
            Err(_) if self.order.cell(task).is_none() && is_own_platform => Ok(&hosts[0]),
            Err(reason) => Err(reason),
        }
    }

    /// Signs what has come back. A cell with no answer is published as untested.
    pub fn publish(
        &self,
        context: &Context,
        publisher: &Publisher<'_>,
    ) -> Result<(RunSummary, Index)> {
        publisher.check_store()?;
        let mut answers = self.all_answers(context)?;
        let builds: Vec<Task> = self.order.builds().map(|(build, _)| build).collect();
        let index = publish::builds(context, self, &mut answers, &builds, publisher)?;
        if let Err(error) = self.staging.sweep() {
            context.warn(format_args!("old files stay in staging: {error}"));
        }
        Ok((summary::summarise(&self.order, &answers), index))
    }
}
