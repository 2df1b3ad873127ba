//! An order is a plan with its jobs made out: all that the machines of a farm, and then the publisher, need.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::config::CheckOptions;
use crate::digest::Archive;
use crate::job::{BuildJob, CheckJob, Job};
use crate::os::Os;
use crate::plan::{Cell, Target};
use crate::{Digest, Finding, Status};

/// The format of everything that a farm's machines pass to one another.
pub const FORMAT: u32 = 1;

/// Its digest is its id, so whoever is told the id need not trust the place that holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub project: String,
    /// Tells apart orders for the same work, when the results of one must not stand for the other.
    pub salt: String,
    pub lots: Vec<Lot>,
    /// The cells that a rule excludes, each with the rule.
    pub unsupported: Vec<(Cell, String)>,
}

/// One build, and the cells that check its image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lot {
    pub target: Target,
    /// The listed system with the oldest libc.
    pub os: Os,
    pub build: Build,
    /// Why the last image of this target is not reused.
    pub change: Option<String>,
    /// Absent if the build is [`Build::Unprepared`].
    pub smoke: Option<Smoke>,
    pub slots: Vec<Slot>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Build {
    Wanted(Box<BuildJob>),
    /// It is known to fail, so no machine is asked.
    Refused {
        job: Box<BuildJob>,
        status: Status,
        findings: Vec<Finding>,
        log: String,
    },
    /// The record of an image that the signed index vouches for.
    Reused(Digest),
    /// No job could be made out, for this reason.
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
        let Self { options, files, checker } = self.clone();
        Job::Check(Box::new(CheckJob { cell: cell.clone(), build, archive: archive.clone(), options, files, checker }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub cell: Cell,
    /// The advisories that rule this cell out.
    pub obstacles: Vec<Finding>,
    /// The record of an earlier pass of the same bytes.
    pub reused: Option<Digest>,
}

impl Slot {
    pub fn is_open(&self) -> bool {
        self.obstacles.is_empty() && self.reused.is_none()
    }
}

/// A place in an order, counted from 1 in text: `3` is the third build, and `3.2` its second check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task {
    pub lot: usize,
    pub slot: Option<usize>,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.lot + 1)?;
        self.slot.iter().try_for_each(|slot| write!(f, ".{}", slot + 1))
    }
}

impl FromStr for Task {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let index = |digits: &str| {
            let index = digits.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            index.ok_or_else(|| format!("`{text}` is not a task such as 3 or 3.2. `jlkiln stage` lists them."))
        };
        let (lot, slot) = text.split_once('.').map_or((text, None), |(lot, slot)| (lot, Some(slot)));
        Ok(Self { lot: index(lot)?, slot: slot.map(index).transpose()? })
    }
}

serde_as_text!(Task);

impl Order {
    /// What machines are asked to do. A check is listed whether or not its build will pass.
    pub fn tasks(&self) -> Vec<Task> {
        let mut tasks = Vec::new();
        for (index, lot) in self.lots.iter().enumerate() {
            let task = |slot| Task { lot: index, slot };
            match lot.build {
                Build::Wanted(_) => tasks.push(task(None)),
                Build::Reused(_) => {}
                Build::Refused { .. } | Build::Unprepared(_) => continue,
            }
            tasks.extend((0..lot.slots.len()).filter(|slot| lot.slots[*slot].is_open()).map(Some).map(task));
        }
        tasks
    }

    /// The cell that `task` checks, or `None` for a build.
    pub fn cell(&self, task: Task) -> Option<&Cell> {
        task.slot.map(|slot| &self.lots[task.lot].slots[slot].cell)
    }

    pub fn describe(&self, task: Task) -> String {
        self.cell(task).map_or_else(|| self.lots[task.lot].target.to_string(), Cell::to_string)
    }
}

/// What came back for one job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// The digest of its record, which holds the verdict.
    Ran(Digest),
    /// No machine took it, or it was cancelled.
    Untested(String),
    /// The farm let it down.
    Broken(String),
}
