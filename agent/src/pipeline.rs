//! `jlkiln run`: every job that this machine can serve, one after another, each published as it ends.

use jlkiln_dist::index::Index;
use jlkiln_dist::publish::{Outcome, Publisher};
use jlkiln_dist::store::layout;
use jlkiln_matrix::advisory::Subject;
use jlkiln_matrix::finding::first_error;
use jlkiln_matrix::job::Job;
use jlkiln_matrix::plan::{Cell, Target};
use jlkiln_matrix::project::Manifest;
use jlkiln_matrix::record::{Observed, Record};
use jlkiln_matrix::{Digest, Finding, Status, lock};
use serde::Serialize;

use crate::jobs::{self, Finished, Staging};
use crate::locking::{Locked, Mode, Resolved};
use crate::prepare::Preparer;
use crate::probe::Host;
use crate::project::Project;
use crate::{Context, Error, Event, Result};

const ATTEMPTS: u32 = 3;

pub struct Options<'a> {
    pub hosts: &'a [Host],
    pub mode: Mode,
    /// Build again even if nothing changed.
    pub force: bool,
    /// Check again even if a check of the same bytes passed.
    pub recheck: bool,
}

/// What became of one build or check of the plan.
#[derive(Clone, Debug, Serialize)]
pub struct Entry<T> {
    #[serde(flatten)]
    pub subject: T,
    pub status: Status,
    pub cached: bool,
    pub findings: Vec<Finding>,
    /// Why it was not run, or why a build was not reused.
    pub reason: Option<String>,
    pub record: Option<Digest>,
    /// Paths in the store.
    pub log: Option<String>,
    pub archive: Option<String>,
    pub seconds: Option<f64>,
    pub peak_memory: Option<u64>,
    pub repaired: Vec<String>,
    pub observed: Option<Observed>,
}

impl<T> Entry<T> {
    fn not_run(subject: T, status: Status, reason: &str) -> Self {
        let reason = Some(reason.into());
        Self {
            subject,
            status,
            cached: false,
            findings: Vec::new(),
            reason,
            record: None,
            log: None,
            archive: None,
            seconds: None,
            peak_memory: None,
            repaired: Vec::new(),
            observed: None,
        }
    }

    fn of(subject: T, Finished { digest, record }: &Finished, cached: bool) -> Self {
        Self {
            subject,
            status: record.status,
            cached,
            findings: record.findings.clone(),
            reason: None,
            record: Some(*digest),
            log: Some(layout::log(record.log.sha256)),
            archive: record.image.as_ref().map(|image| layout::archive(image.archive.blob.sha256)),
            seconds: Some(record.seconds),
            peak_memory: Some(record.peak_memory),
            repaired: record.image.iter().flat_map(|image| image.repaired.clone()).collect(),
            observed: record.observed.clone(),
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub builds: Vec<Entry<Target>>,
    pub checks: Vec<Entry<Cell>>,
    /// The cells that a rule excludes.
    pub skipped: Vec<Entry<Cell>>,
    /// What went wrong with the machine, not with the project.
    pub errors: Vec<String>,
}

/// Runs the plan of `project`, and returns what happened with the index that now says so.
pub fn run(
    context: &Context,
    project: &Project,
    publisher: &Publisher<'_>,
    options: &Options<'_>,
) -> Result<(Summary, Index)> {
    project.check_files()?;
    let plan = project.plan()?;
    publisher.check_store()?;
    let index = publisher.current()?.map(|signed| signed.index);
    let cells = plan.cells_by_build();
    // A build goes to the listed system with the oldest libc that is at hand.
    let builder = |cells: &Vec<&Cell>| {
        options
            .hosts
            .iter()
            .filter(|host| cells.iter().any(|cell| cell.os == host.machine.os))
            .min_by_key(|host| host.machine.glibc)
    };
    let builders: Vec<Option<&Host>> = cells.iter().map(builder).collect();
    let served: Vec<&Target> =
        plan.builds.iter().zip(&builders).filter(|(_, host)| host.is_some()).map(|(build, _)| &build.target).collect();
    let mut locked = Locked::new(context, project, &served, options.mode)?;
    if options.mode != Mode::Locked
        && let Err(error) = locked.save(project, &plan)
    {
        context.emit(Event::Warning(&format!("{error}. The pins hold for this run only.")));
    }
    let staging = Staging::temporary(context, Some(publisher.store))?;
    let preparer =
        Preparer { context, project, staging: &staging, origin: project.origin(&locked.lock), fresh: options.force };
    let mut run = Run { context, preparer, options, index, summary: Summary::default(), outcomes: Vec::new() };
    for skipped in plan.skipped.iter().filter(|skipped| !skipped.excluded) {
        run.summary.skipped.push(Entry::not_run(skipped.cell.clone(), Status::Unsupported, &skipped.reason));
        run.outcomes.push(Outcome::Unsupported { cell: skipped.cell.clone(), reason: skipped.reason.clone() });
    }
    for ((build, cells), host) in plan.builds.iter().zip(&cells).zip(builders) {
        let jobs_before = run.jobs_run();
        match host {
            Some(host) => run.target(&build.target, cells, locked.get(&build.target), host)?,
            None => run.unbuilt(&build.target, cells, &format!("this machine runs {}", options.hosts[0].machine.os)),
        }
        if run.jobs_run() > jobs_before {
            run.publish(publisher)?;
        }
    }
    if !run.outcomes.is_empty() || run.index.is_none() {
        run.publish(publisher)?;
    }
    Ok((run.summary, run.index.expect("a publication leaves an index")))
}

struct Run<'a> {
    context: &'a Context,
    preparer: Preparer<'a>,
    options: &'a Options<'a>,
    index: Option<Index>,
    summary: Summary,
    /// Not published yet.
    outcomes: Vec<Outcome>,
}

impl Run<'_> {
    fn jobs_run(&self) -> usize {
        let builds = self.summary.builds.iter().filter(|entry| entry.record.is_some() && !entry.cached).count();
        builds + self.summary.checks.iter().filter(|entry| entry.record.is_some() && !entry.cached).count()
    }

    fn publish(&mut self, publisher: &Publisher<'_>) -> Result<()> {
        self.context.check_cancelled()?;
        self.context.start("Publishing", format_args!("to {}", publisher.store));
        let staging = self.preparer.staging;
        self.index = Some(publisher.publish(
            &staging.store,
            &std::mem::take(&mut self.outcomes),
            &staging.scratch.join("copies"),
        )?);
        staging.clear()
    }

    fn untested(&mut self, cell: &Cell, reason: &str, build: Option<Digest>) {
        self.summary.checks.push(Entry::not_run(cell.clone(), Status::Untested, reason));
        self.outcomes.push(Outcome::Untested { cell: cell.clone(), reason: reason.into(), build });
    }

    fn unbuilt(&mut self, target: &Target, cells: &[&Cell], reason: &str) {
        self.summary.builds.push(Entry::not_run(target.clone(), Status::Untested, reason));
        cells.iter().for_each(|cell| self.untested(cell, reason, None));
    }

    /// Runs a job. If the machine lets it down every time, that is noted, and the other jobs go on.
    fn attempt(&mut self, job: &Job, host: &Host) -> Result<Result<Finished, String>> {
        for attempt in 1.. {
            match jobs::run(self.context, job.clone(), self.preparer.staging, host) {
                Err(Error::Infrastructure(reason)) if attempt == ATTEMPTS || reason.contains("no space") => {
                    self.summary.errors.push(format!("{job}: {reason}"));
                    return Ok(Err(reason));
                }
                Err(Error::Infrastructure(reason)) => {
                    self.context.emit(Event::Warning(&format!("{reason} Trying again.")))
                }
                other => return other.map(Ok),
            }
        }
        unreachable!("the last attempt returns")
    }

    /// A record that the signed index vouches for. One that has gone missing is simply made again.
    fn reuse(&self, digest: Option<Digest>) -> Option<Finished> {
        digest.and_then(|digest| Some(Finished { digest, record: self.preparer.staging.record(digest).ok()? }))
    }

    fn target(&mut self, target: &Target, cells: &[&Cell], resolved: &Resolved, host: &Host) -> Result<()> {
        let job = self.preparer.build_job(target, resolved)?;
        let manifest = Manifest { julia_version: None, packages: job.packages.clone() };
        let audit = |cell: &&Cell| {
            let preferences = &resolved.environment.preferences;
            let subject =
                Subject { cell, options: &job.options, julia: &job.julia.version, manifest: &manifest, preferences };
            subject.audit().into_iter().map(|found| found.unless_allowed(&job.options.allow)).collect()
        };
        let advisories: Vec<Vec<Finding>> = cells.iter().map(audit).collect();
        // The scan knows better than an advisory whether this image leaks.
        let blocks =
            |found: &Finding| found.is_error() && !found.cause.starts_with("gpu-") && found.cause != "broken-module";
        let blocking: Vec<Vec<Finding>> =
            advisories.iter().map(|found| found.iter().filter(|f| blocks(f)).cloned().collect()).collect();
        let job = Job::Build(Box::new(job));
        let staging = self.preparer.staging;
        let earlier =
            self.index.as_ref().filter(|_| !self.options.force).and_then(|index| index.reusable_build(job.id()));
        let earlier = self.reuse(earlier.map(|entry| entry.record)).filter(|built| staging.holds_image(&built.record));
        let (cached, reason) = (earlier.is_some(), earlier.is_none().then(|| self.why_rebuild(target, &job)).flatten());
        let built = match (earlier, &resolved.manifest) {
            (_, Err(failure)) => jobs::refuse(self.context, job, staging, host, failure.clone(), &resolved.log)?,
            _ if blocking.iter().all(|found| !found.is_empty()) => {
                jobs::refuse(self.context, job, staging, host, blocking[0].clone().into(), "")?
            }
            (Some(earlier), _) => {
                self.context.start("Fresh", target);
                earlier
            }
            (None, _) => {
                advisories[0].iter().for_each(|found| {
                    self.context.emit(Event::Warning(&format!("{}: {}", found.cause, found.message)))
                });
                reason
                    .iter()
                    .for_each(|reason| self.context.start("Changed", format_args!("{}: {reason}", target.artifact)));
                match self.attempt(&job, host)? {
                    Ok(built) => built,
                    Err(reason) => {
                        self.unbuilt(target, cells, &reason);
                        return Ok(());
                    }
                }
            }
        };
        self.summary
            .builds
            .push(Entry { reason, ..Entry::of(target.clone(), &built, cached && built.record.image.is_some()) });
        for (cell, blocking) in cells.iter().zip(blocking) {
            self.cell(cell, &built, &blocking)?;
        }
        Ok(())
    }

    fn why_rebuild(&self, target: &Target, job: &Job) -> Option<String> {
        let last = self.index.as_ref()?.builds.iter().rev().find(|entry| entry.target == *target)?;
        let (Job::Build(now), Record { job: Job::Build(then), .. }) = (job, self.reuse(Some(last.record))?.record)
        else {
            return None;
        };
        Some(match lock::drift(&then.inputs, &now.inputs) {
            _ if self.options.force => "`--force` was given".into(),
            changes if !changes.is_empty() => changes.join(", "),
            _ if last.download.is_none() => "the last build failed".into(),
            _ => "the last image was revoked, removed or damaged".into(),
        })
    }

    fn cell(&mut self, cell: &Cell, built: &Finished, advisories: &[Finding]) -> Result<()> {
        let Some(image) = &built.record.image else {
            let errors = built.record.findings.iter().filter(|found| found.is_error()).take(1).cloned().collect();
            self.summary.checks.push(Entry {
                findings: errors,
                ..Entry::not_run(cell.clone(), built.record.status, "its build did not pass")
            });
            self.outcomes.push(Outcome::BuildFailed { cell: cell.clone(), build: built.digest });
            return Ok(());
        };
        if let Some(advisory) = first_error(advisories) {
            self.summary.checks.push(Entry {
                findings: advisories.into(),
                ..Entry::not_run(cell.clone(), Status::Unsupported, &advisory.message)
            });
            self.outcomes.push(Outcome::Unsupported { cell: cell.clone(), reason: advisory.message.clone() });
            return Ok(());
        }
        let hosts = self.options.hosts;
        let Some(host) = hosts.iter().find(|host| host.machine.mismatch(cell).is_none()) else {
            let nearest = hosts.iter().find(|host| host.machine.os == cell.os).unwrap_or(&hosts[0]);
            self.untested(cell, &nearest.machine.mismatch(cell).unwrap_or_default(), Some(built.digest));
            return Ok(());
        };
        let job = Job::Check(Box::new(self.preparer.check_job(cell, built.digest, &image.archive)?));
        let earlier =
            self.index.as_ref().filter(|_| !self.options.recheck).and_then(|index| index.reusable_check(job.id()));
        // A pass on another driver or GPU says nothing about this one.
        let same_gpu = |then: &Finished| {
            !cell.needs_gpu()
                || (&then.record.machine.driver, &then.record.machine.gpus)
                    == (&host.machine.driver, &host.machine.gpus)
        };
        let earlier = self.reuse(earlier).filter(same_gpu);
        let cached = earlier.is_some();
        match earlier.map_or_else(|| self.attempt(&job, host), |earlier| Ok(Ok(earlier)))? {
            Ok(checked) => {
                self.summary.checks.push(Entry::of(cell.clone(), &checked, cached));
                self.outcomes.push(Outcome::Checked { check: checked.digest });
            }
            Err(reason) => self.untested(cell, &reason, Some(built.digest)),
        }
        Ok(())
    }
}
