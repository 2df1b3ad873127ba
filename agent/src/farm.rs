//! The steps of a run that is spread over machines: stage an order, work on its tasks, and publish what came back.
//!
//! They share nothing but a staging store and the order's id. Only the last has the key, and it runs no Julia.

use jlkiln_dist::index::Index;
use jlkiln_dist::publish::Publisher;
use jlkiln_dist::store::Body;
use jlkiln_dist::{files, store::layout};
use jlkiln_matrix::Digest;
use jlkiln_matrix::job::Job;
use jlkiln_matrix::order::{Answer, Build, Lot, Order, Slot, Task};
use jlkiln_matrix::plan::{Cell, Target};

use crate::jobs::{self, Finished};
use crate::ordering::{self, Options, Orderer};
use crate::probe::Host;
use crate::project::Project;
use crate::staging::Staging;
use crate::tally::{self, Summary, Tally};
use crate::{Context, Error, Event, Result, pipeline, probe};

/// An order, and the staging store that holds it.
pub struct Staged<'a> {
    pub staging: &'a Staging<'a>,
    pub id: Digest,
    pub order: Order,
}

impl<'a> Staged<'a> {
    /// Makes out the jobs of `project`. What `index` vouches for is reused.
    ///
    /// The same project, index and `run` give the same order.
    pub fn new(
        context: &Context,
        project: &Project,
        staging: &'a Staging<'a>,
        index: Option<Index>,
        options: Options,
        run: &str,
    ) -> Result<Self> {
        project.check_files()?;
        let plan = project.plan()?;
        // Resolving takes a while, and a store that cannot be written should say so first.
        staging.store.put(&format!("{}probe", layout::PENDING), Body::Bytes(b""))?;
        let again = if options.force || options.recheck { files::random_id() } else { String::new() };
        let salt = format!("{}/{run}/{again}", index.as_ref().map_or(0, |index| index.sequence));
        let targets: Vec<&Target> = plan.builds.iter().map(|build| &build.target).collect();
        let orderer = Orderer::new(context, (project, &plan), &targets, staging, index, options)?;
        let lots = plan.builds.iter().zip(plan.cells_by_build());
        let lots = lots.map(|(build, cells)| orderer.lot(build, &cells, &|_, _| true)).collect::<Result<_>>()?;
        let order = Order { project: project.name.clone(), salt, lots, unsupported: ordering::unsupported(&plan) };

        let id = staging.put_order(&order)?;
        for lot in &order.lots {
            if let Some(refused) = jobs::refuse(context, &lot.build, staging)? {
                staging.put_answer(id, refused.record.job.id(), &Answer::Ran(refused.digest))?;
            } else if let Build::Reused(build) = lot.build
                && lot.slots.iter().any(Slot::is_open)
            {
                staging.bring(build)?;
            }
        }
        Ok(Self { staging, id, order })
    }

    pub fn open(staging: &'a Staging<'a>, id: Digest) -> Result<Self> {
        Ok(Self { staging, id, order: staging.order(id)? })
    }

    /// The record of the build of `lot`, once there is one.
    fn built(&self, lot: &Lot) -> Result<Option<Finished>> {
        match &lot.build {
            Build::Wanted(job) => {
                let answer = self.staging.answer(self.id, job.id())?;
                Ok(tally::accept(self.staging, &Job::Build(job.clone()), answer)?.ok())
            }
            Build::Reused(digest) => Ok(Some(Finished { digest: *digest, record: self.staging.record(*digest)? })),
            Build::Refused { .. } | Build::Unprepared(_) => Ok(None),
        }
    }

    /// The checks that the lot at `index` asks for now. There are none until its build has passed.
    pub(crate) fn checks(&self, index: usize) -> Result<Vec<(Task, Job)>> {
        let lot = &self.order.lots[index];
        let built = lot.slots.iter().any(Slot::is_open).then(|| self.built(lot)).transpose()?.flatten();
        let image = built.and_then(|built| Some((built.digest, built.record.image?.archive)));
        let Some(((build, archive), smoke)) = image.zip(lot.smoke.as_ref()) else { return Ok(Vec::new()) };
        let open = lot.slots.iter().enumerate().filter(|(_, slot)| slot.is_open());
        Ok(open
            .map(|(at, slot)| (Task { lot: index, slot: Some(at) }, smoke.job(&slot.cell, build, &archive)))
            .collect())
    }

    /// Runs `task` here, and leaves its answer in staging. A check whose build has not passed is left alone.
    pub fn work(&self, context: &Context, task: Task, hosts: &[Host]) -> Result<Answer> {
        if self.order.tasks().binary_search(&task).is_err() {
            return Err(Error::Usage(format!("the order has no task {task}. `jlkiln stage` lists its tasks.")));
        }
        let lot = &self.order.lots[task.lot];
        let (job, host) = match (&lot.build, self.order.cell(task)) {
            (Build::Wanted(job), None) => {
                let cells: Vec<&Cell> = lot.slots.iter().map(|slot| &slot.cell).collect();
                let host = pipeline::builder(hosts, &cells)
                    .or(hosts.first().filter(|_| lot.target.platform == probe::PLATFORM));
                (Job::Build(job.clone()), host.ok_or_else(|| format!("this machine runs {}", hosts[0].machine.os)))
            }
            (_, cell) => match cell.zip(self.checks(task.lot)?.into_iter().find(|(open, _)| *open == task)) {
                Some((cell, (_, job))) => (job, pipeline::checker(hosts, cell)),
                None => return Ok(Answer::Untested("its build has not passed".into())),
            },
        };
        let answer = match host {
            Ok(host) => jobs::answer(context, &job, self.staging, host)?,
            Err(reason) => {
                Answer::Broken(format!("it went to the wrong runner: {reason}. Correct that runner's labels"))
            }
        };
        self.staging.put_answer(self.id, job.id(), &answer)?;
        Ok(answer)
    }

    fn count(&self, tally: &mut Tally, lot: &Lot) -> Result<()> {
        tally.lot(self.staging, lot, &|job| self.staging.answer(self.id, job.id()))
    }

    fn tally(&self, lots: &[Lot]) -> Result<Tally> {
        let mut tally = Tally::default();
        self.order.unsupported.iter().for_each(|(cell, reason)| tally.unsupported(cell, reason));
        lots.iter().try_for_each(|lot| self.count(&mut tally, lot))?;
        Ok(tally)
    }

    /// What has come back so far.
    pub fn summary(&self) -> Result<Summary> {
        Ok(self.tally(&self.order.lots)?.summary)
    }

    /// Signs what has come back. A cell with no answer is published as untested.
    pub fn publish(&self, context: &Context, publisher: &Publisher<'_>) -> Result<(Summary, Index)> {
        publisher.check_store()?;
        context.start("Publishing", format_args!("to {}", publisher.store));
        let sign = |tally: &Tally| {
            publisher.publish(&self.staging.store, &tally.outcomes, &self.staging.scratch.join("copies"))
        };
        let mut all = self.tally(&self.order.lots)?;
        let index = match sign(&all) {
            // Some file is missing or damaged. The other builds need not suffer for it.
            Err(jlkiln_dist::Error::Refused(_)) => {
                all = self.tally(&[])?;
                for lot in &self.order.lots {
                    let mut alone = Tally::default();
                    self.count(&mut alone, lot)?;
                    match sign(&alone) {
                        Err(jlkiln_dist::Error::Refused(refusal)) => {
                            all.summary.errors.push(format!("{}: {refusal}", lot.target));
                            all.unbuilt(lot, "its files were damaged in staging");
                        }
                        other => other.map_err(Error::from).and_then(|_| self.count(&mut all, lot))?,
                    }
                }
                sign(&all)?
            }
            other => other?,
        };
        if let Err(error) = self.staging.sweep() {
            context.emit(Event::Warning(&format!("old files stay in staging: {error}")));
        }
        Ok((all.summary, index))
    }
}
