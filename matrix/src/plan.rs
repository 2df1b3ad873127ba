//! From a config to builds and checks: build once, check many times.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::config::{Artifact, Config, Kind, Matrix, Selector};
use crate::cuda;
use crate::os::{Os, Platform};
use crate::version::{Driver, JuliaRequest, Toolkit};

/// The most cells that a plan may have before `exclude` applies.
pub const MAX_CELLS: usize = 100_000;

/// Later series no longer come with the patches that trimming needs.
pub const TRIM_NEEDS_1_12: &str = "only Julia 1.12 can trim an app. Use that, or remove `trim`";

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
        let artifacts = config.artifacts_by_name();
        let mut plan = Self::default();
        let mut builds: BTreeMap<Target, usize> = BTreeMap::new();
        for cell in cells {
            let artifact = artifacts[cell.artifact.as_str()];
            if let Some(reason) = rule_against(&cell, artifact) {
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
        Ok(plan)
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

/// Why `cell` cannot work, if that is plain from the config.
fn rule_against(cell: &Cell, artifact: &Artifact) -> Option<String> {
    if let (Some(toolkit), Some(driver)) = (cell.cuda, &cell.driver)
        && let Some(conflict) = cuda::driver_conflict(toolkit, driver)
    {
        return Some(conflict);
    }
    if artifact.trim && cell.julia.minor().is_some_and(|minor| minor < 12) {
        return Some(format!("a trimmed app needs Julia 1.12 or later, not {}", cell.julia));
    }
    if artifact.trim && cell.julia.minor().is_some_and(|minor| minor > 12) {
        return Some(TRIM_NEEDS_1_12.into());
    }
    let platform = cell.os.platform();
    if artifact.kind == Kind::Library && platform != Platform::LinuxX64 {
        return Some("a library can be built only for x86-64 Linux".into());
    }
    if platform.is_windows() && artifact.backend(platform).is_native() {
        return Some("the native backend links only for Linux. Remove `backend`".into());
    }
    None
}

/// The kept and the excluded cells. As in GitHub's matrix, `exclude` applies first. An `include`
/// entry then adds its values to every cell whose own axes it agrees with, or else becomes a cell
/// itself.
fn expand(config: &Config, this_os: &Os) -> Result<(Vec<Cell>, Vec<Cell>), TooManyCells> {
    let matrix = &config.matrix;
    let all = product(config, this_os, &Selector::default(), true)?;
    let mut finder = Finder::new(&all);
    let mut is_excluded = vec![false; all.len()];
    for selector in matrix.exclude.iter().collect::<HashSet<_>>() {
        finder.find(selector).iter().for_each(|index| is_excluded[*index] = true);
    }
    let those = |excluded: bool| {
        all.iter()
            .zip(&is_excluded)
            .filter(move |(_, is)| **is == excluded)
            .map(|(cell, _)| cell.clone())
    };
    let mut excluded: Vec<Cell> = those(true).collect();
    let originals: Vec<Cell> = those(false).collect();
    let mut cells = originals.clone();
    let mut finder = Finder::new(&originals);
    for entry in &matrix.include {
        let on_axes = Selector {
            cuda: if matrix.cuda.is_empty() { None } else { entry.cuda },
            driver: if matrix.driver.is_empty() { None } else { entry.driver.clone() },
            ..entry.clone()
        };
        let extended = finder.find(&on_axes);
        let adds_a_value = on_axes != *entry;
        if adds_a_value {
            for &index in extended {
                let cell = &mut cells[index];
                cell.cuda = entry.cuda.or(cell.cuda);
                if matrix.driver.is_empty() {
                    cell.driver = entry.driver.clone().or(cell.driver.take());
                }
            }
        }
        if extended.is_empty() {
            cells.extend(product(config, this_os, entry, false)?);
        }
        if cells.len() > MAX_CELLS {
            return Err(TooManyCells);
        }
    }
    let mut seen = BTreeSet::new();
    cells.retain(|cell| seen.insert(cell.clone()));
    excluded.retain(|cell| seen.insert(cell.clone()));
    Ok((cells, excluded))
}

/// Every cell with the values of `fixed`. Without `gpu_axes`, a cell has no GPU value that `fixed`
/// lacks.
fn product(
    config: &Config,
    this_os: &Os,
    fixed: &Selector,
    gpu_axes: bool,
) -> Result<Vec<Cell>, TooManyCells> {
    fn axis<T: Clone>(fixed: &Option<T>, listed: &[T]) -> Vec<T> {
        fixed.clone().map_or_else(|| listed.to_vec(), |value| vec![value])
    }
    fn optional<T: Clone>(fixed: &Option<T>, listed: &[T], use_listed: bool) -> Vec<Option<T>> {
        let values = axis(fixed, if use_listed { listed } else { &[] });
        if values.is_empty() { vec![None] } else { values.into_iter().map(Some).collect() }
    }
    let Matrix { os, julia, cuda, driver, .. } = &config.matrix;
    let names = || config.artifacts.iter().map(|artifact| artifact.name.clone()).collect();
    let artifacts: Vec<String> = fixed.artifact.clone().map_or_else(names, |name| vec![name]);
    let systems = axis(&fixed.os, if os.is_empty() { std::slice::from_ref(this_os) } else { os });
    let julias = axis(&fixed.julia, julia);
    let toolkits = optional(&fixed.cuda, cuda, gpu_axes);
    let drivers = optional(&fixed.driver, driver, gpu_axes);
    let lengths = [artifacts.len(), systems.len(), julias.len(), toolkits.len(), drivers.len()];
    if lengths.into_iter().fold(1, usize::saturating_mul) > MAX_CELLS {
        return Err(TooManyCells);
    }
    let mut cells = Vec::new();
    for artifact in &artifacts {
        for os in &systems {
            for julia in &julias {
                for &cuda in &toolkits {
                    cells.extend(drivers.iter().map(|driver| Cell {
                        artifact: artifact.clone(),
                        os: os.clone(),
                        julia: julia.clone(),
                        cuda,
                        driver: driver.clone(),
                    }));
                }
            }
        }
    }
    Ok(cells)
}

/// Finds the cells that a selector names without looking at each, so that long lists cost no more
/// than their length.
struct Finder<'a> {
    cells: &'a [Cell],
    /// For each set of axes that was asked about, the cells by their values on those axes.
    by_axes: HashMap<[bool; 5], HashMap<Selector, Vec<usize>>>,
}

impl<'a> Finder<'a> {
    fn new(cells: &'a [Cell]) -> Self {
        Self { cells, by_axes: HashMap::new() }
    }

    fn find(&mut self, selector: &Selector) -> &[usize] {
        let Selector { artifact, os, julia, cuda, driver } = selector;
        let axes =
            [artifact.is_some(), os.is_some(), julia.is_some(), cuda.is_some(), driver.is_some()];
        let groups = self.by_axes.entry(axes).or_insert_with(|| {
            let mut groups: HashMap<Selector, Vec<usize>> = HashMap::new();
            for (index, cell) in self.cells.iter().enumerate() {
                let values = Selector {
                    artifact: axes[0].then(|| cell.artifact.clone()),
                    os: axes[1].then(|| cell.os.clone()),
                    julia: axes[2].then(|| cell.julia.clone()),
                    cuda: if axes[3] { cell.cuda } else { None },
                    driver: if axes[4] { cell.driver.clone() } else { None },
                };
                groups.entry(values).or_default().push(index);
            }
            groups
        });
        groups.get(selector).map_or(&[], Vec::as_slice)
    }
}
