//! Deciding, for each build and check of a plan, whether it is run, reused or ruled out.

use jlkiln_dist::index::Index;
use jlkiln_matrix::advisory::Subject;
use jlkiln_matrix::job::{BuildJob, Job};
use jlkiln_matrix::order::{Build, Lot, Slot, Smoke};
use jlkiln_matrix::plan::{self, Cell, Plan, Target};
use jlkiln_matrix::project::Manifest;
use jlkiln_matrix::record::Record;
use jlkiln_matrix::{Digest, Finding, Status, lock};

use crate::jobs::Finished;
use crate::locking::{Locked, Mode, Resolved};
use crate::prepare::Preparer;
use crate::project::Project;
use crate::staging::Staging;
use crate::{Context, Event, Result};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub mode: Mode,
    /// Build again even if nothing changed.
    pub force: bool,
    /// Check again even if a check of the same bytes passed.
    pub recheck: bool,
}

/// Whether an earlier pass, with this record, stands for a cell.
pub(crate) type MayReuse<'a> = &'a dyn Fn(&Cell, &Record) -> bool;

pub(crate) struct Orderer<'a> {
    preparer: Preparer<'a>,
    locked: Locked,
    options: Options,
    /// An index whose signature has been checked.
    pub index: Option<Index>,
}

pub(crate) fn unprepared(build: &plan::Build, cells: &[&Cell], reason: &str) -> Lot {
    let slot = |cell: &&Cell| Slot { cell: (*cell).clone(), obstacles: Vec::new(), reused: None };
    Lot {
        target: build.target.clone(),
        os: build.os.clone(),
        build: Build::Unprepared(reason.into()),
        change: None,
        smoke: None,
        slots: cells.iter().map(slot).collect(),
    }
}

/// The cells of `plan` that a rule excludes, each with the rule.
pub(crate) fn unsupported(plan: &Plan) -> Vec<(Cell, String)> {
    let ruled_out = plan.skipped.iter().filter(|skipped| !skipped.excluded);
    ruled_out.map(|skipped| (skipped.cell.clone(), skipped.reason.clone())).collect()
}

fn advisories(job: &BuildJob, resolved: &Resolved, cells: &[&Cell]) -> Vec<Vec<Finding>> {
    let manifest = Manifest { julia_version: None, packages: job.packages.clone() };
    let preferences = &resolved.environment.preferences;
    let audit = |cell: &&Cell| {
        let subject =
            Subject { cell, options: &job.options, julia: &job.julia.version, manifest: &manifest, preferences };
        subject.audit().into_iter().map(|found| found.unless_allowed(&job.options.allow)).collect()
    };
    cells.iter().map(audit).collect()
}

/// The scan knows better than an advisory whether an image leaks.
fn blocks(advisory: &&Finding) -> bool {
    advisory.is_error() && !advisory.cause.starts_with("gpu-") && advisory.cause != "broken-module"
}

impl<'a> Orderer<'a> {
    /// Resolves `targets`, and brings the lock up to date unless that is forbidden.
    pub fn new(
        context: &'a Context,
        (project, plan): (&'a Project, &Plan),
        targets: &[&Target],
        staging: &'a Staging<'a>,
        index: Option<Index>,
        options: Options,
    ) -> Result<Self> {
        let mut locked = Locked::new(context, project, targets, options.mode)?;
        if options.mode != Mode::Locked
            && let Err(error) = locked.save(project, plan)
        {
            context.emit(Event::Warning(&format!("{error}. The pins hold for this run only.")));
        }
        let preparer =
            Preparer { context, project, staging, origin: project.origin(&locked.lock), fresh: options.force };
        Ok(Self { preparer, locked, options, index })
    }

    /// Makes out the jobs of one build, and puts their files in staging.
    pub fn lot(&self, build: &plan::Build, cells: &[&Cell], may_reuse: MayReuse<'_>) -> Result<Lot> {
        let (context, target) = (self.preparer.context, &build.target);
        let resolved = match self.locked.get(target) {
            Ok(resolved) => resolved,
            Err(reason) => return Ok(unprepared(build, cells, reason)),
        };
        let job = Box::new(self.preparer.build_job(target, resolved)?);
        let smoke = self.preparer.smoke(&target.artifact)?;
        let advisories = advisories(&job, resolved, cells);
        let earlier = self.earlier_build(&job);
        let change = earlier.is_none().then(|| self.why_rebuild(&job)).flatten();
        let slot = |(cell, found): (&&Cell, &Vec<Finding>)| Slot {
            cell: (*cell).clone(),
            obstacles: found.iter().filter(blocks).cloned().collect(),
            reused: earlier.as_ref().and_then(|built| self.earlier_check(cell, built, &smoke, may_reuse)),
        };
        let slots: Vec<Slot> = cells.iter().zip(&advisories).map(slot).collect();

        let work = match (earlier, resolved.manifest.clone()) {
            (_, Err(failure)) => {
                Build::Refused { job, status: failure.status, findings: failure.findings, log: resolved.log.clone() }
            }
            _ if slots.iter().all(|slot| !slot.obstacles.is_empty()) => {
                Build::Refused { job, status: Status::Fail, findings: slots[0].obstacles.clone(), log: String::new() }
            }
            (Some(earlier), _) => {
                context.start("Fresh", target);
                Build::Reused(earlier.digest)
            }
            (None, _) => {
                for found in &advisories[0] {
                    context.emit(Event::Warning(&format!("{}: {}", found.cause, found.message)));
                }
                change
                    .iter()
                    .for_each(|change| context.start("Changed", format_args!("{}: {change}", target.artifact)));
                Build::Wanted(job)
            }
        };
        Ok(Lot { target: target.clone(), os: build.os.clone(), build: work, change, smoke: Some(smoke), slots })
    }

    /// A record that the signed index vouches for. One that has gone missing is simply made again.
    fn read(&self, digest: Digest) -> Option<Finished> {
        Some(Finished { digest, record: self.preparer.staging.record(digest).ok()? })
    }

    fn earlier_build(&self, job: &BuildJob) -> Option<Finished> {
        let entry = self.index.as_ref().filter(|_| !self.options.force)?.reusable_build(job.id())?;
        self.read(entry.record).filter(|built| self.preparer.staging.holds_image(&built.record))
    }

    fn earlier_check(&self, cell: &Cell, built: &Finished, smoke: &Smoke, may_reuse: MayReuse<'_>) -> Option<Digest> {
        let job: Job = smoke.job(cell, built.digest, &built.record.image.as_ref()?.archive);
        let checked = self.read(self.index.as_ref().filter(|_| !self.options.recheck)?.reusable_check(job.id())?)?;
        may_reuse(cell, &checked.record).then_some(checked.digest)
    }

    fn why_rebuild(&self, job: &BuildJob) -> Option<String> {
        let last = self.index.as_ref()?.builds.iter().rev().find(|entry| entry.target == job.target)?;
        Some(match lock::drift(&self.read(last.record)?.record.build_job()?.inputs, &job.inputs) {
            _ if self.options.force => "`--force` was given".into(),
            changes if !changes.is_empty() => changes.join(", "),
            _ if last.download.is_none() => "the last build failed".into(),
            _ => "the last image was revoked, removed or damaged".into(),
        })
    }
}
