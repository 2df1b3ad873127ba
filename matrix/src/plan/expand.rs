//! From the axes of a matrix, and its `include` and `exclude`, to cells.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Cell, MAX_CELLS, TooManyCells};
use crate::config::{Config, Matrix, Selector};
use crate::system::os::Os;

/// The kept and the excluded cells. As in GitHub's matrix, `exclude` applies first. An `include`
/// entry then adds its values to every cell whose own axes it agrees with, or else becomes a cell
/// itself.
pub(super) fn expand(
    config: &Config,
    this_os: &Os,
) -> Result<(Vec<Cell>, Vec<Cell>), TooManyCells> {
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
