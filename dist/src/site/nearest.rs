//! For a cell with no image of its own, the one that `fetch` would give such a machine.

use std::cell::RefCell;
use std::collections::HashMap;

use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::record::machine::{Gpu, Machine};
use jlkiln_matrix::system::cuda;
use jlkiln_matrix::system::os::Os;
use jlkiln_matrix::version::{Capability, Driver};

use crate::index::choose::{Choice, ImageRequest, choose};
use crate::index::table::Row;

/// Every toolkit since CUDA 11 compiles for a GPU of this capability.
const COMMON_CAPABILITY: Capability = Capability(8, 0);

/// An artifact, and what a cell says of a machine.
type Question<'a> = (&'a str, &'a Os, Option<Driver>);

pub(super) struct Nearest<'a> {
    /// In the cells' order, so that those of an artifact are together.
    rows: &'a [Row<'a>],
    /// Many cells stand for the same machine.
    answers: RefCell<HashMap<Question<'a>, Option<Choice<'a>>>>,
}

impl<'a> Nearest<'a> {
    pub fn new(rows: &'a [Row<'a>]) -> Self {
        Self { rows, answers: RefCell::default() }
    }

    pub fn to(&self, cell: &'a Cell) -> Option<Choice<'a>> {
        let oldest = || cuda::oldest_driver(cell.cuda?).to_string().parse().ok();
        let driver = cell.driver.clone().or_else(oldest);
        let ask = || {
            let start = self.rows.partition_point(|row| row.cell.artifact < cell.artifact);
            let end = self.rows.partition_point(|row| row.cell.artifact <= cell.artifact);
            let request = ImageRequest { name: cell.artifact.clone(), ..ImageRequest::default() };
            choose(&self.rows[start..end], &machine(&cell.os, driver.clone()), &request).ok()
        };
        let question = (cell.artifact.as_str(), &cell.os, driver.clone());
        self.answers.borrow_mut().entry(question).or_insert_with(ask).clone()
    }
}

fn machine(os: &Os, driver: Option<Driver>) -> Machine {
    let gpu = Gpu { name: String::new(), capability: COMMON_CAPABILITY, memory: 0 };
    Machine {
        os: os.clone(),
        glibc: os.glibc(),
        kernel: String::new(),
        cpu: String::new(),
        cpu_level: None,
        cores: 1,
        memory: 0,
        gpus: Vec::from_iter(driver.is_some().then_some(gpu)),
        driver,
        root_on: None,
    }
}
