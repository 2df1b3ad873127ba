//! Which machine runs a task.

use super::{Order, Task};
use crate::plan::Cell;
use crate::record::machine::Machine;
use crate::system::os::Os;

/// The position in `machines` of the one that runs `task`, or why none of them can.
pub fn machine_for(order: &Order, task: Task, machines: &[&Machine]) -> Result<usize, String> {
    if let Some((_, position)) = workload_machine(order, task, machines) {
        return Ok(position);
    }
    match order.cell(task) {
        Some(cell) => checker(cell, machines),
        None => builder(&order.build_item(task).systems().collect::<Vec<_>>(), machines),
    }
}

/// A build whose workload wants a GPU goes to a machine that matches one of its GPU cells, if there
/// is any. This gives that cell too.
pub fn workload_machine<'a>(
    order: &'a Order,
    task: Task,
    machines: &[&Machine],
) -> Option<(&'a Cell, usize)> {
    let cells = order.workload_cells(task);
    cells.into_iter().find_map(|cell| Some((cell, checker(cell, machines).ok()?)))
}

/// Any other build goes to the machine with the oldest libc among those of a `listed` system. Its image
/// then starts on all the newer ones.
pub fn builder(listed: &[&Os], machines: &[&Machine]) -> Result<usize, String> {
    let candidates = (0..machines.len()).filter(|index| listed.contains(&&machines[*index].os));
    let oldest = candidates.min_by_key(|index| machines[*index].glibc);
    oldest.ok_or_else(|| match machines.first() {
        Some(machine) => format!("this machine runs {}", machine.os),
        None => NO_MACHINE.into(),
    })
}

/// A check goes to the first machine that matches its cell.
pub fn checker(cell: &Cell, machines: &[&Machine]) -> Result<usize, String> {
    let found = machines.iter().position(|machine| machine.mismatch(cell).is_none());
    found.ok_or_else(|| {
        let nearest = machines.iter().find(|machine| machine.os == cell.os).or(machines.first());
        nearest.and_then(|machine| machine.mismatch(cell)).unwrap_or_else(|| NO_MACHINE.into())
    })
}

const NO_MACHINE: &str = "there is no machine";
