//! From a config to builds and checks: build once, check many times.

mod expand;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use self::expand::expand;
use crate::config::{Artifact, Config, Kind};
use crate::series::{JuliaRequest, Series};
use crate::system::cuda;
use crate::system::os::{Os, Platform};
use crate::version::{Driver, Toolkit};

/// The most cells that a plan may have before `exclude` applies.
pub const MAX_CELLS: usize = 100_000;

/// One square of the compatibility table.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cell {
    pub artifact: String,
    pub os: Os,
    pub julia: JuliaRequest,
    pub cuda: Option<Toolkit>,
    pub driver: Option<Driver>,
}

impl Cell {
    /// A cell that names only a driver is for a project that calls the driver without a toolkit.
    pub fn needs_gpu(&self) -> bool {
        self.cuda.is_some() || self.driver.is_some()
    }

    pub fn target(&self) -> Target {
        Target {
            artifact: self.artifact.clone(),
            platform: self.os.platform(),
            julia: self.julia.clone(),
            cuda: self.cuda,
        }
    }

    /// A name for files and links. `~` is in no part of it, so two cells never share one.
    pub fn slug(&self) -> String {
        let cuda = self.cuda.map(|cuda| format!("~cuda-{cuda}")).unwrap_or_default();
        let driver =
            self.driver.as_ref().map(|driver| format!("~driver-{driver}")).unwrap_or_default();
        format!("{}~{}~julia-{}{cuda}{driver}", self.artifact, self.os, self.julia)
            .replace('+', "_")
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}, Julia {}", self.artifact, self.os, self.julia)?;
        self.cuda.iter().try_for_each(|cuda| write!(f, ", CUDA {cuda}"))?;
        self.driver.iter().try_for_each(|driver| write!(f, ", driver {driver}"))
    }
}

/// What the cells that share an image have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    pub artifact: String,
    pub platform: Platform,
    pub julia: JuliaRequest,
    pub cuda: Option<Toolkit>,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {}, Julia {}", self.artifact, self.platform, self.julia)?;
        self.cuda.iter().try_for_each(|cuda| write!(f, ", CUDA {cuda}"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Build {
    #[serde(flatten)]
    pub target: Target,
    pub kind: Kind,
    /// The listed system with the oldest libc, so that the image starts on all the others.
    pub os: Os,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Check {
    #[serde(flatten)]
    pub cell: Cell,
    /// An index into [`Plan::builds`].
    pub build: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Skipped {
    #[serde(flatten)]
    pub cell: Cell,
    pub reason: String,
    /// Left out by the config, not by a rule. Such a cell is not in the table at all.
    pub excluded: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Plan {
    pub builds: Vec<Build>,
    pub checks: Vec<Check>,
    pub skipped: Vec<Skipped>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the matrix has more than {MAX_CELLS} cells. Shorten an axis, \
     or list the cells under `include`."
)]
pub struct TooManyCells;

impl Plan {
    /// `this_os` stands in for a missing `os` axis.
    pub fn new(config: &Config, this_os: &Os) -> Result<Self, TooManyCells> {
        let (cells, excluded) = expand(config, this_os)?;
        Ok(Self::of_cells(config, cells, excluded))
    }

    pub(crate) fn of_cells(
        config: &Config,
        cells: impl IntoIterator<Item = Cell>,
        excluded: impl IntoIterator<Item = Cell>,
    ) -> Self {
        let artifacts = config.artifacts_by_name();
        let mut plan = Self::default();
        let mut builds: BTreeMap<Target, usize> = BTreeMap::new();
        for cell in cells {
            let artifact = artifacts[cell.artifact.as_str()];
            if let Some(BrokenRule { reason, .. }) = rule_against(&cell, artifact) {
                plan.skipped.push(Skipped { cell, reason, excluded: false });
                continue;
            }
            let build = *builds.entry(cell.target()).or_insert_with(|| {
                plan.builds.push(Build {
                    target: cell.target(),
                    kind: artifact.kind,
                    os: cell.os.clone(),
                });
                plan.builds.len() - 1
            });
            if cell.os.age() < plan.builds[build].os.age() {
                plan.builds[build].os = cell.os.clone();
            }
            plan.checks.push(Check { cell, build });
        }
        let reason = "excluded by `matrix.exclude`";
        plan.skipped.extend(excluded.into_iter().map(|cell| Skipped {
            cell,
            reason: reason.into(),
            excluded: true,
        }));
        plan
    }

    pub fn targets_for(&self, platform: Platform) -> Vec<&Target> {
        self.builds
            .iter()
            .map(|build| &build.target)
            .filter(|target| target.platform == platform)
            .collect()
    }

    /// The cells of each build, in the order of [`Self::builds`].
    pub fn cells_by_build(&self) -> Vec<Vec<&Cell>> {
        let mut cells = vec![Vec::new(); self.builds.len()];
        for check in &self.checks {
            cells[check.build].push(&check.cell);
        }
        cells
    }
}

pub struct BrokenRule {
    /// The config's key to change.
    pub key: &'static str,
    pub reason: String,
}

/// Why `cell` cannot work, if that is plain from the config.
pub fn rule_against(cell: &Cell, artifact: &Artifact) -> Option<BrokenRule> {
    let broken = |key, reason: &str| Some(BrokenRule { key, reason: reason.into() });
    if let (Some(toolkit), Some(driver)) = (cell.cuda, &cell.driver)
        && let Some(conflict) = cuda::driver_conflict(toolkit, driver)
    {
        return broken("cuda", &conflict);
    }
    if artifact.trim
        && let Some(obstacle) = cell.julia.series().and_then(Series::trim_obstacle)
    {
        return broken("julia", &format!("{obstacle}. Change `matrix.julia`, or remove `trim`"));
    }
    let platform = cell.os.platform();
    if artifact.kind == Kind::Library && platform != Platform::LinuxX64 {
        return broken("os", "a library can be built only for x86-64 Linux");
    }
    if platform.is_windows() && artifact.backend(platform).is_native() {
        return broken("backend", "the native backend links only for Linux. Remove `backend`");
    }
    None
}
