//! An order is a plan with its jobs written out. It is all that the machines which run the jobs
//! need, and then the publisher.

pub mod one_machine;
pub mod placement;
pub mod reuse;
pub mod runners;
pub mod schedule;
mod task;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::task::{Task, TaskKind};
use crate::config::{BuilderId, CheckOptions};
use crate::digest::Archive;
use crate::plan::{self, Cell, Target};
use crate::record::job::{BuildJob, CheckJob, Job, Revision};
use crate::system::os::Os;
use crate::version::Version;
use crate::{Digest, Finding, Status};

/// The format of everything that a farm's machines pass to one another.
pub const FORMAT: u32 = 2;

/// Its digest is its id, so whoever is told the id need not trust the place that holds it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub project: String,
    /// Tells apart orders for the same work, when the answers to one must not count for the other.
    #[serde(rename = "salt")]
    pub occasion: String,
    #[serde(rename = "lots")]
    pub builds: Vec<BuildItem>,
    /// The cells that a rule excludes, each with the rule.
    pub unsupported: Vec<(Cell, String)>,
    /// Where the user's sources lie. A check on a machine that has these folders must not see them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub source_folders: Vec<PathBuf>,
    /// The sequence number of the index that it was written against.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known_sequence: Option<u64>,
    /// Whether the config names its systems, so that cells of any other have left the matrix.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lists_systems: bool,
    /// The only machines whose builds count towards a second opinion. Empty means any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub builders: Vec<BuilderId>,
    /// Git's hash of the project's folder, if the sources are those of a commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<String>,
    /// What the project's latest tags name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub releases: BTreeMap<Version, Revision>,
    /// Whether any package comes from a repository that takes a login.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_private_packages: bool,
    /// The published store, if every machine can read it. What it has need not go through staging.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readable_store: Option<String>,
}

/// One build of an order, and the checks of its image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildItem {
    pub target: Target,
    /// The listed system with the oldest libc.
    pub os: Os,
    pub build: BuildDecision,
    /// Why the last image of this target is not reused.
    pub change: Option<String>,
    /// Absent if the build is [`BuildDecision::Unprepared`].
    pub smoke: Option<Smoke>,
    #[serde(rename = "slots")]
    pub checks: Vec<CheckItem>,
}

impl BuildItem {
    pub fn new(planned: &plan::Build, build: BuildDecision, checks: Vec<CheckItem>) -> Self {
        Self {
            target: planned.target.clone(),
            os: planned.os.clone(),
            build,
            change: None,
            smoke: None,
            checks,
        }
    }

    /// The systems that the image is checked on.
    pub fn systems(&self) -> impl Iterator<Item = &Os> {
        self.checks.iter().map(|check| &check.cell.os)
    }
}

/// Whether a machine is asked to build.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BuildDecision {
    Wanted(Box<BuildJob>),
    /// It is known to fail, so no machine is asked.
    Refused {
        job: Box<BuildJob>,
        status: Status,
        findings: Vec<Finding>,
        log: String,
    },
    /// The record of an image that the signed index lists.
    Reused(Digest),
    /// No job could be written, for this reason.
    Unprepared(String),
}

/// What the checks of one artifact have in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Smoke {
    pub options: CheckOptions,
    pub files: Archive,
    pub checker: Digest,
}

impl Smoke {
    /// `build` is the digest of the record that made `archive`.
    pub fn job(&self, cell: &Cell, build: Digest, archive: &Archive) -> Job {
        Job::Check(Box::new(CheckJob {
            cell: cell.clone(),
            build,
            archive: archive.clone(),
            options: self.options.clone(),
            files: self.files.clone(),
            checker: self.checker,
        }))
    }
}

/// One check of an order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckItem {
    pub cell: Cell,
    /// The advisories that rule this cell out.
    pub obstacles: Vec<Finding>,
    /// The record of an earlier pass of the same bytes, which holds on every machine.
    pub reused: Option<Digest>,
    /// The record of an earlier pass that holds only on some machines. The one that takes the
    /// check decides, by [`crate::order::reuse::pass_holds`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_pass: Option<Digest>,
}

impl CheckItem {
    pub fn new(cell: Cell) -> Self {
        Self { cell, obstacles: Vec::new(), reused: None, earlier_pass: None }
    }

    /// Whether a machine must be asked.
    pub fn is_open(&self) -> bool {
        self.obstacles.is_empty() && self.reused.is_none()
    }
}

impl Order {
    /// Each build, with its task.
    pub fn builds(&self) -> impl Iterator<Item = (Task, &BuildItem)> {
        self.builds.iter().enumerate().map(|(index, item)| (Task::build(index), item))
    }

    /// Each check of the build of `task`, with its own task.
    pub fn checks(&self, task: Task) -> impl Iterator<Item = (Task, &CheckItem)> {
        let checks = self.build_item(task).checks.iter().enumerate();
        checks.map(move |(index, check)| (task.check(index), check))
    }

    /// The build that `task` is, or that it checks.
    pub fn build_item(&self, task: Task) -> &BuildItem {
        &self.builds[task.build]
    }

    /// `None` for a build.
    pub fn check_item(&self, task: Task) -> Option<&CheckItem> {
        let TaskKind::Check(index) = task.kind else { return None };
        self.build_item(task).checks.get(index)
    }

    /// The task that builds the image of `task` a second time, if one is wanted.
    pub fn second_build(&self, task: Task) -> Option<Task> {
        let decision = &self.build_item(task).build;
        let is_wanted =
            matches!(decision, BuildDecision::Wanted(job) if job.options.second_opinion);
        is_wanted.then(|| task.second_build())
    }

    /// The cell that `task` checks, or `None` for a build.
    pub fn cell(&self, task: Task) -> Option<&Cell> {
        Some(&self.check_item(task)?.cell)
    }

    /// The cells whose machines are preferred for `task`: none, unless it is a build whose
    /// workload wants a GPU. The one with the oldest libc comes first.
    pub fn workload_cells(&self, task: Task) -> Vec<&Cell> {
        let mut cells = match &self.build_item(task).build {
            BuildDecision::Wanted(job) if task.kind == TaskKind::Build => {
                job.workload_cells().iter().collect()
            }
            _ => Vec::new(),
        };
        cells.sort_by_key(|cell| cell.os.age());
        cells
    }

    /// The system that `task` runs on, where every listed one is at hand.
    pub fn system(&self, task: Task) -> &Os {
        self.cell_to_match(task).map_or(&self.build_item(task).os, |cell| &cell.os)
    }

    /// The cell that the machine for `task` matches, where every kind is at hand.
    pub fn cell_to_match(&self, task: Task) -> Option<&Cell> {
        self.cell(task).or_else(|| self.workload_cells(task).first().copied())
    }

    /// What machines are asked to do. A check is listed whether or not its build will pass.
    pub fn tasks(&self) -> Vec<Task> {
        let mut tasks = Vec::new();
        for (build, item) in self.builds() {
            match item.build {
                BuildDecision::Wanted(_) => tasks.push(build),
                BuildDecision::Reused(_) => {}
                BuildDecision::Refused { .. } | BuildDecision::Unprepared(_) => continue,
            }
            let open = self.checks(build).filter(|(_, check)| check.is_open());
            tasks.extend(open.map(|(task, _)| task));
            tasks.extend(self.second_build(build));
        }
        tasks
    }

    pub fn describe(&self, task: Task) -> String {
        match self.cell(task) {
            Some(cell) => cell.to_string(),
            None if task.kind == TaskKind::SecondBuild => {
                format!("{}, again", self.build_item(task).target)
            }
            None => self.build_item(task).target.to_string(),
        }
    }
}

/// What a machine sends back for one task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// The job ran, and its record says whether it passed.
    Ran(Digest),
    /// No machine took it, or it was cancelled.
    Untested(String),
    /// A machine or a server failed. That says nothing about the project.
    Broken(String),
}
