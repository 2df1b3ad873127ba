//! Which project owns each artifact's name, and which of its cells are still in its matrix.

use std::collections::{BTreeMap, BTreeSet};

use jlkiln_matrix::plan::Cell;

use super::merge::OrderInfo;
use crate::index::{Index, PublishedOrder};
use crate::store::Store;
use crate::store::records::read_record;
use crate::{Error, Result};

/// Names that differ only in case are one artifact to `fetch`.
fn name(cell: &Cell) -> String {
    cell.artifact.to_ascii_lowercase()
}

/// The owner of every artifact. Where the index names none, the newest build's record does.
fn owners(store: &Store, index: &Index) -> Result<BTreeMap<String, String>> {
    let mut owners = index.owners.clone();
    for build in index.builds.iter().rev() {
        let name = build.target.artifact.to_ascii_lowercase();
        if owners.contains_key(&name) {
            continue;
        }
        match read_record(store, build.record) {
            Ok(record) => {
                owners.extend(record.build_job().map(|it| (name, it.origin.project.clone())))
            }
            Err(Error::Refused(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(owners)
}

/// The owners once `order` is published. Fails if it would take a name that it may not.
pub(crate) fn owners_after(
    store: &Store,
    index: &Index,
    order: &OrderInfo,
) -> Result<BTreeMap<String, String>> {
    let mut owners = owners(store, index)?;
    for name in order.cells.iter().map(name) {
        let former = owners.insert(name.clone(), order.project.clone());
        if let Some(former) = former.filter(|it| *it != order.project && !order.takes_over) {
            return Err(Error::Invalid(format!(
                "the project {former} publishes `{name}` in {store}, and its users would get {} \
                 instead. Rename the artifact, or choose another store. To replace it and its \
                 history, as after renaming a project, pass `--take-over`.",
                order.project
            )));
        }
    }
    Ok(owners)
}

/// Brings the table to the matrix of `order`. Says whether that changed anything.
pub(crate) fn apply(store: &Store, index: &mut Index, order: &OrderInfo) -> Result<bool> {
    let former_owners = owners(store, index)?;
    let has_new_owners = index.owners != former_owners;
    index.owners = former_owners.clone();
    index.owners = owners_after(store, index, order)?;

    let is_taken_over = |cell: &Cell| {
        let former = former_owners.get(&name(cell));
        former.is_some_and(|former| Some(former) != index.owners.get(&name(cell)))
    };
    let mut retired = retired_after(index, order);
    for verdict in index.verdicts.extract_if(.., |verdict| is_taken_over(&verdict.cell)) {
        if !order.cells.contains(&verdict.cell) {
            retired.insert(verdict.cell);
        }
    }
    let has_changed = retired != index.retired;
    if has_changed {
        index.retired = retired;
        index.pruned = index.sequence;
    }
    Ok(has_changed || has_new_owners || index.owners != former_owners)
}

/// Notes that the table now shows the matrix of `order`, unless it shows a newer one.
pub(crate) fn note_published(index: &mut Index, order: &OrderInfo) {
    if !is_outdated(index, order) {
        let published = PublishedOrder {
            written: order.written,
            sequence: index.sequence,
            is_local: order.is_local,
        };
        index.newest_orders.insert(order.project.clone(), published);
    }
}

fn is_outdated(index: &Index, order: &OrderInfo) -> bool {
    let Some(newest) = index.newest_orders.get(&order.project) else { return false };
    // An order that was staged without sight of the store shares neither a sequence number nor a
    // clock with a `run`. Its first publication then decides.
    let is_unrelated = newest.is_local && !order.is_local && order.known_sequence == 0;
    let is_first_publication = || {
        let mut earlier = index.verdicts.iter().filter(|it| it.sequence <= newest.sequence);
        earlier.all(|verdict| verdict.ordered != Some(order.written))
    };
    order.is_older_than(newest.written, newest.sequence)
        && !(is_unrelated && is_first_publication())
}

fn retired_after(index: &Index, order: &OrderInfo) -> BTreeSet<Cell> {
    let published: BTreeSet<&Cell> = index.verdicts.iter().map(|verdict| &verdict.cell).collect();
    let is_own = |cell: &&Cell| index.owners.get(&name(cell)) == Some(&order.project);
    let own = || published.iter().copied().filter(is_own);
    let mut retired = index.retired.clone();
    // An outdated order does not bring its matrix back. The table has the newer one.
    if is_outdated(index, order) {
        let shown = own().filter(|cell| !index.retired.contains(cell));
        let matrix = Matrix::new(shown, order.lists_systems);
        retired.extend(order.cells.iter().filter(|cell| !matrix.has(cell)).cloned());
    } else {
        let matrix = Matrix::new(order.cells.iter(), order.lists_systems);
        retired.retain(|cell| !order.cells.contains(cell));
        retired.extend(own().filter(|cell| !matrix.has(cell)).cloned());
    }
    retired
}

/// A set of cells. Unless it lists its systems, each cell stands for its like on any system.
struct Matrix {
    cells: BTreeSet<Cell>,
    lists_systems: bool,
}

impl Matrix {
    fn new<'a>(cells: impl Iterator<Item = &'a Cell>, lists_systems: bool) -> Self {
        let mut matrix = Self { cells: BTreeSet::new(), lists_systems };
        matrix.cells = cells.map(|cell| matrix.key(cell)).collect();
        matrix
    }

    fn has(&self, cell: &Cell) -> bool {
        self.cells.contains(&self.key(cell))
    }

    fn key(&self, cell: &Cell) -> Cell {
        if self.lists_systems {
            return cell.clone();
        }
        Cell { os: "any".parse().expect("a plain name"), ..cell.clone() }
    }
}
