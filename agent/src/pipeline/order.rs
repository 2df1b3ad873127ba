//! Writing an order: for each build and check of a plan, whether it is run, reused or ruled out.

use std::collections::BTreeSet;

use jlkiln_dist::index::Index;
use jlkiln_image::programs;
use jlkiln_matrix::advisory::Subject;
use jlkiln_matrix::order::{BuildDecision, BuildItem, CheckItem, Order, Smoke, placement, reuse};
use jlkiln_matrix::pkg::manifest::Manifest;
use jlkiln_matrix::plan::{self, Cell, Plan};
use jlkiln_matrix::record::job::{BuildJob, GpuTrace, Job, Origin};
use jlkiln_matrix::record::machine::Machine;
use jlkiln_matrix::record::{Record, StoredRecord};
use jlkiln_matrix::{Digest, Finding, Status};
use jlkiln_runner::{Context, Result};

use super::outbox::OutboxEntry;
use super::{Preparer, Staging};
use crate::project::lock::{Locked, Mode, Resolved};
use crate::project::{PrivatePackages, Project, cuda};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub mode: Mode,
    /// Build again even if nothing changed.
    pub force: bool,
    /// Check again even if a check of the same bytes passed.
    pub recheck: bool,
}

/// What an order is written from.
pub(super) struct OrderRequest<'a> {
    pub project: &'a Project,
    pub plan: &'a Plan,
    /// With these named, the other artifacts are not even resolved.
    pub artifacts: Option<&'a [String]>,
    /// An index whose signature has been checked. The results in it may be reused.
    pub index: Option<&'a Index>,
    pub options: Options,
    /// Without this, nothing leaves this machine, and the lock is not written.
    pub publishes: bool,
    /// All the machines that will work on it, if they are known. A build that none of them can run
    /// is then not even resolved.
    pub machines: Option<&'a [&'a Machine]>,
    pub occasion: String,
    pub readable_store: Option<String>,
}

/// Resolves the project, and puts the files of its jobs in `staging`.
pub(super) fn write(
    context: &Context,
    request: &OrderRequest<'_>,
    staging: &Staging<'_>,
) -> Result<Order> {
    let OrderRequest { project, plan, options, .. } = *request;
    let builds: Vec<_> = plan.builds.iter().zip(plan.cells_by_build()).collect();
    let served = builds.iter().filter(|(_, cells)| request.why_unserved(cells).is_none());
    let targets: Vec<_> = served.map(|(build, _)| &build.target).collect();
    let commit = project.commit();
    let mut locked = Locked::new(context, project, &targets, options.mode)?;
    if request.publishes
        && options.mode != Mode::Locked
        && let Err(error) = locked.save(project, plan)
    {
        context.warn(format_args!("{error}. The pins hold for this run only."));
    }

    let private = PrivatePackages::of(context, &locked)?;
    if request.publishes {
        private.require_consent(project)?;
    }
    for left_out in project.inventory(context, &private)?.left_out {
        context.warn(left_out);
    }

    let mut source_folders = locked.developed_folders();
    source_folders.insert(project.folder.path.clone());
    let origin = Origin { commit, ..project.origin(&locked.lock) };
    let revision = origin.commit.as_ref().and_then(|commit| project.revision(commit));
    let mut order = Order {
        tree: revision.filter(|_| !origin.dirty).map(|revision| revision.tree),
        releases: project.releases(),
        project: project.name.clone(),
        occasion: request.occasion.clone(),
        unsupported: unsupported(plan),
        source_folders: source_folders.into_iter().filter(|it| it.to_str().is_some()).collect(),
        known_sequence: request.index.map(|index| index.sequence),
        lists_systems: !project.config.matrix.os.is_empty(),
        builders: project.config.publish.builders.clone(),
        has_private_packages: !project.config.files.private_packages.is_empty(),
        readable_store: request.readable_store.clone(),
        ..Order::default()
    };
    let mut writer = ItemWriter {
        preparer: Preparer {
            context,
            project,
            staging,
            private: &private,
            origin,
            fresh: options.force,
            read_files: Default::default(),
        },
        request,
        warnings_shown: BTreeSet::new(),
        files_named: BTreeSet::new(),
    };
    for (build, cells) in &builds {
        let resolved = match request.why_unserved(cells) {
            Some(reason) => Err(reason),
            None => locked.get(&build.target).map_err(String::from),
        };
        let item = match resolved {
            Ok(resolved) => writer.item(build, cells, resolved),
            Err(reason) => Ok(unprepared(build, cells, reason)),
        };
        // A file may have gone since it was chosen.
        order.builds.push(
            item.or_else(|error| writer.preparer.require_unchanged(&locked.lock).and(Err(error)))?,
        );
    }
    writer.preparer.require_unchanged(&locked.lock)?;
    Ok(order)
}

impl OrderRequest<'_> {
    fn why_unserved(&self, cells: &[&Cell]) -> Option<String> {
        if self.artifacts.is_some_and(|names| cells.iter().all(|it| !names.contains(&it.artifact)))
        {
            return Some("it was not asked for".into());
        }
        let systems: Vec<_> = cells.iter().map(|cell| &cell.os).collect();
        placement::builder(&systems, self.machines?).err()
    }
}

/// The cells of `plan` that a rule excludes, each with the rule.
fn unsupported(plan: &Plan) -> Vec<(Cell, String)> {
    let ruled_out = plan.skipped.iter().filter(|skipped| !skipped.excluded);
    ruled_out.map(|skipped| (skipped.cell.clone(), skipped.reason.clone())).collect()
}

fn unprepared(build: &plan::Build, cells: &[&Cell], reason: String) -> BuildItem {
    let checks = cells.iter().map(|cell| CheckItem::new((*cell).clone())).collect();
    BuildItem::new(build, BuildDecision::Unprepared(reason), checks)
}

/// For each of `cells`, the advisories that apply to it.
fn advisories(job: &BuildJob, resolved: &Resolved, cells: &[&Cell]) -> Vec<Vec<Finding>> {
    let manifest = Manifest { packages: job.packages.clone(), ..Manifest::default() };
    let toolkits = cuda::offered_toolkits(&manifest);
    let audit = |cell: &&Cell| {
        let subject = Subject {
            cell,
            options: &job.options,
            julia: &job.julia.version,
            manifest: &manifest,
            preferences: &resolved.environment.preferences,
        };
        subject
            .audit(&toolkits)
            .into_iter()
            .map(|found| found.unless_allowed(&job.options.allow))
            .collect()
    };
    cells.iter().map(audit).collect()
}

fn is_obstacle(advisory: &Finding) -> bool {
    advisory.is_error() && !jlkiln_triage::policy(advisory).scan_decides
}

struct ItemWriter<'a> {
    preparer: Preparer<'a>,
    request: &'a OrderRequest<'a>,
    /// Many cells may have the same warning, which is shown once.
    warnings_shown: BTreeSet<String>,
    files_named: BTreeSet<String>,
}

impl ItemWriter<'_> {
    fn item(
        &mut self,
        build: &plan::Build,
        cells: &[&Cell],
        resolved: &Resolved,
    ) -> Result<BuildItem> {
        let context = self.preparer.context;
        let mut job = Box::new(self.preparer.build_job(&build.target, cells, resolved)?);
        job.earlier_trace = self.earlier_trace(&job);
        job.salt = self.salt(&job);
        let smoke = self.preparer.smoke(&build.target.artifact)?;
        // An image in the outbox is newer than the store's, as after an interrupted `--force`.
        let is_local = self.request.machines.is_some();
        let mut is_kept = is_local && OutboxEntry::of(context, &Job::Build(job.clone())).exists();
        // Only a published record must name this very commit.
        if !is_kept
            && !self.request.publishes
            && !job.fresh
            && let Some(origin) = OutboxEntry::origin_of_equal(context, &job)
        {
            job.origin = origin;
            is_kept = true;
        }
        let earlier = if is_kept { None } else { self.earlier_build(&job) };
        if let (None, Some(reason)) = (&earlier, self.why_revoked(&job)) {
            let reason = format!(
                "its image was revoked ({reason}), and the project has not changed since. \
                 `--force` builds it again"
            );
            context.warn(format_args!("{} is not built: {reason}.", build.target));
            return Ok(unprepared(build, cells, reason));
        }
        let change = if is_kept || earlier.is_some() { None } else { self.why_rebuild(&job) };

        let mut checks = Vec::new();
        for (cell, advisories) in cells.iter().zip(advisories(&job, resolved, cells)) {
            let mut check = CheckItem::new((*cell).clone());
            check.obstacles = advisories.iter().filter(|it| is_obstacle(it)).cloned().collect();
            if let Some(built) = &earlier {
                self.offer_earlier_pass(&mut check, built, &smoke);
            }
            if check.is_open() {
                self.show(&advisories);
            }
            checks.push(check);
        }

        let decision = if let Err(failure) = resolved.manifest.clone() {
            let log = resolved.log.clone();
            BuildDecision::Refused { job, status: failure.status, findings: failure.findings, log }
        } else if checks.iter().all(|check| !check.obstacles.is_empty()) {
            let findings = all_obstacles(&checks);
            BuildDecision::Refused { job, status: Status::Fail, findings, log: String::new() }
        } else if let Some(built) = earlier {
            context.start("Fresh", &build.target);
            BuildDecision::Reused(built.digest)
        } else {
            if let Some(change) = &change {
                context.start("Changed", format_args!("{}: {change}", build.target.artifact));
            }
            self.name_new_files(&job);
            if let Some(trace) = &job.earlier_trace {
                self.preparer.staging.copy_published_source(&trace.files)?;
            }
            BuildDecision::Wanted(job)
        };
        Ok(BuildItem { change, smoke: Some(smoke), ..BuildItem::new(build, decision, checks) })
    }

    /// Names the files of `job` that the artifact's last published image was built without.
    fn name_new_files(&mut self, job: &BuildJob) {
        const MOST_NAMED: usize = 12;
        let files_of = |job: &BuildJob| -> BTreeSet<String> {
            job.files().map(|(package, path)| format!("{package}/{path}")).collect()
        };
        let mut builds = self.request.index.iter().flat_map(|index| &index.builds);
        let last =
            builds.rfind(|it| it.target.artifact == job.target.artifact && it.download.is_some());
        let last = last.and_then(|entry| self.preparer.staging.record(entry.record).ok());
        let published = last.as_ref().and_then(Record::build_job).map(files_of).unwrap_or_default();
        let mut new: Vec<String> = files_of(job).difference(&published).cloned().collect();
        new.retain(|file| self.files_named.insert(file.clone()));
        if new.len() > MOST_NAMED {
            let more = new.drain(MOST_NAMED..).count();
            new.push(format!("and {more} more, which `jlkiln files` lists"));
        }
        if !new.is_empty() && self.request.publishes {
            let list = new.join(", ");
            self.preparer.context.start("New", format_args!("files to publish: {list}"));
        }
    }

    fn show(&mut self, advisories: &[Finding]) {
        for advisory in advisories {
            let warning = format!("{}: {}", advisory.cause, advisory.message);
            if self.warnings_shown.insert(warning.clone()) {
                self.preparer.context.warn(warning);
            }
        }
    }

    /// A result that has gone missing from the store is simply made again.
    fn earlier_build(&self, job: &BuildJob) -> Option<StoredRecord> {
        if self.request.options.force {
            return None;
        }
        let staging = self.preparer.staging;
        let entry = self.request.index?.reusable_build(job.id())?;
        let built = staging.stored_record(entry.record).ok()?;
        let holds = reuse::image_holds(&built.record) && !self.could_now_use_gpu(job, &built);
        (holds && staging.has_image(&built.record)).then_some(built)
    }

    /// Whether `built` has no trace from a GPU, and a machine is known that could make one. In a
    /// farm, that is one which has checked the image since.
    fn could_now_use_gpu(&self, job: &BuildJob, built: &StoredRecord) -> bool {
        let verdicts = || self.request.index.iter().flat_map(|index| &index.verdicts);
        let is_served = |cell: &Cell| match self.request.machines {
            Some(machines) => placement::checker(cell, machines).is_ok(),
            None => verdicts().any(|verdict| {
                verdict.cell == *cell
                    && verdict.build == Some(built.digest)
                    && verdict.check.is_some()
            }),
        };
        let has_trace = built.record.image.as_ref().is_some_and(|image| image.gpu_trace.is_some());
        !has_trace && job.workload_cells().iter().any(is_served)
    }

    /// The newest trace of this target. A trace is code, so a revoked image's is not taken.
    fn earlier_trace(&self, job: &BuildJob) -> Option<GpuTrace> {
        let index = self.request.index.filter(|_| !job.workload_cells().is_empty())?;
        let newest = index.builds.iter().rfind(|entry| {
            entry.target == job.target
                && entry.download.as_ref().is_some_and(|it| it.trace.is_some())
        });
        let entry = newest.filter(|entry| index.revocation_of(entry).is_none())?;
        let staging = self.preparer.staging;
        let trace = staging.record(entry.record).ok()?.image?.gpu_trace?;
        staging.has_source(&trace.files).then_some(trace)
    }

    /// For a forced build, the number of the last index in which an image of its target was revoked.
    fn salt(&self, job: &BuildJob) -> Option<u64> {
        let index = self.request.index.filter(|_| self.request.options.force)?;
        let builds = index.builds.iter().filter(|entry| entry.target == job.target);
        builds.filter_map(|entry| Some(index.revocation_of(entry)?.sequence)).max()
    }

    /// The reason, if the newest image of these very inputs was revoked. A newer jlkiln is no
    /// reason to think that it is mended.
    fn why_revoked(&self, job: &BuildJob) -> Option<&str> {
        let index = self.request.index.filter(|_| !self.request.options.force)?;
        let images =
            index.builds.iter().filter(|it| it.target == job.target && it.download.is_some());
        let since_revocation: Vec<_> =
            images.skip_while(|it| index.revocation_of(it).is_none()).collect();
        let id = Job::Build(Box::new(job.clone())).id();
        let same_inputs = since_revocation.into_iter().rfind(|entry| {
            let record = self.preparer.staging.record(entry.record);
            record.is_ok_and(|record| record.job.with_jlkiln(programs::digest()).id() == id)
        })?;
        Some(&index.revocation_of(same_inputs)?.reason)
    }

    fn offer_earlier_pass(&self, check: &mut CheckItem, built: &StoredRecord, smoke: &Smoke) {
        let Some(pass) = self.earlier_pass(&check.cell, built, smoke) else { return };
        if reuse::pass_holds_everywhere(&pass.record, &check.cell) {
            check.reused = Some(pass.digest);
        } else {
            check.earlier_pass = Some(pass.digest);
        }
    }

    fn earlier_pass(
        &self,
        cell: &Cell,
        built: &StoredRecord,
        smoke: &Smoke,
    ) -> Option<StoredRecord> {
        if self.request.options.recheck {
            return None;
        }
        let job = smoke.job(cell, built.digest, &built.record.image.as_ref()?.archive);
        let index = self.request.index?;
        let digest = index.reusable_check(job.id())?;
        // Another release of jlkiln gives the same check another id.
        let is_same_check = |failed: Digest| {
            let record = self.preparer.staging.record(failed);
            record.is_ok_and(|record| record.job.with_jlkiln(smoke.checker).id() == job.id())
        };
        if index.failed_checks(cell, built.digest).any(is_same_check) {
            return None;
        }
        self.preparer.staging.stored_record(digest).ok()
    }

    /// `None` if the store has no build of this target.
    fn why_rebuild(&self, job: &BuildJob) -> Option<String> {
        let last = self.request.index?.builds.iter().rfind(|entry| entry.target == job.target)?;
        let record = self.preparer.staging.record(last.record).ok()?;
        let changes = job.changes_since(record.build_job()?);
        Some(if self.request.options.force {
            "`--force` was given".into()
        } else if !changes.is_empty() {
            changes.join(", ")
        } else if last.download.is_none() {
            "the last build failed".into()
        } else if !reuse::image_holds(&record) {
            "an older jlkiln built the last image".into()
        } else if self.could_now_use_gpu(job, &StoredRecord { digest: last.record, record }) {
            "its workload can now run on a GPU".into()
        } else {
            "the last image was removed or damaged".into()
        })
    }
}

/// Each obstacle of any of `checks`, once.
fn all_obstacles(checks: &[CheckItem]) -> Vec<Finding> {
    let mut obstacles = Vec::new();
    for obstacle in checks.iter().flat_map(|check| &check.obstacles) {
        if !obstacles.contains(obstacle) {
            obstacles.push(obstacle.clone());
        }
    }
    obstacles
}
