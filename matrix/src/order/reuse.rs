//! When an earlier result stands in for running a job again.
//!
//! The jobs must have the same id. These are the conditions beyond that.

use crate::plan::Cell;
use crate::record::machine::Machine;
use crate::record::{Isolation, Record};

/// Whether the image of `build` can be reused.
pub fn image_holds(build: &Record) -> bool {
    build.image.is_some() && names_its_jlkiln(build)
}

/// An agent of version 0.1.0 recorded the jlkiln of its submitter, and not its own. So its records
/// do not show that they are of the job whose id they have.
fn names_its_jlkiln(record: &Record) -> bool {
    record.jlkiln.is_some()
}

/// Whether `machine`, which checks under `isolation`, can take `pass` in place of checking `cell`.
///
/// A pass says nothing about another driver or GPU. Under weaker isolation, the program may have
/// leaned on a file that it should not have seen.
pub fn pass_holds(pass: &Record, cell: &Cell, machine: &Machine, isolation: Isolation) -> bool {
    let is_same_device =
        || pass.machine.driver == machine.driver && same_gpus(&pass.machine, machine);
    names_its_jlkiln(pass)
        && pass.isolation.is_at_least(isolation)
        && (!cell.needs_gpu() || is_same_device())
}

/// Whether [`pass_holds`] is true on any machine that serves `cell`, so that none need be asked.
pub fn pass_holds_everywhere(pass: &Record, cell: &Cell) -> bool {
    names_its_jlkiln(pass)
        && !cell.needs_gpu()
        && pass.isolation.is_at_least(Isolation::strongest_on(cell.os.platform()))
}

/// How many there are of each model does not matter: an agent gives a check only one.
fn same_gpus(one: &Machine, other: &Machine) -> bool {
    let has_all = |a: &Machine, b: &Machine| b.gpus.iter().all(|gpu| a.gpus.contains(gpu));
    has_all(one, other) && has_all(other, one)
}
