//! What a machine really is, and which cells it can therefore serve.

use serde::{Deserialize, Serialize};

use crate::plan::Cell;
use crate::system::os::Os;
use crate::system::{cuda, processor};
use crate::version::{Capability, Driver, Glibc, Toolkit};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    pub capability: Capability,
    pub memory: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub os: Os,
    pub glibc: Option<Glibc>,
    pub kernel: String,
    pub cpu: String,
    /// The x86-64 microarchitecture level, from 1 to 4.
    pub cpu_level: Option<u8>,
    pub cores: usize,
    pub memory: u64,
    pub gpus: Vec<Gpu>,
    pub driver: Option<Driver>,
    /// Set when `os` is only a root file system, on a host that runs this other system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_on: Option<Os>,
}

impl Machine {
    /// Why this machine cannot stand for `cell`, if it cannot.
    pub fn mismatch(&self, cell: &Cell) -> Option<String> {
        self.cannot_serve(&cell.os, cell.cuda, cell.driver.as_ref())
    }

    /// The same, from the parts of a cell that matter. A toolkit or a driver calls for a GPU.
    pub fn cannot_serve(
        &self,
        os: &Os,
        cuda: Option<Toolkit>,
        driver: Option<&Driver>,
    ) -> Option<String> {
        if self.os != *os {
            return Some(format!("this machine runs {}, not {os}", self.os));
        }
        if cuda.is_none() && driver.is_none() {
            return None;
        }
        match (driver, &self.driver) {
            (Some(wanted), Some(actual)) if !wanted.covers(actual) => {
                Some(format!("this machine has driver {actual}, not {wanted}"))
            }
            _ => self.gpu_mismatch(cuda),
        }
    }

    /// Why this machine cannot start an image whose lowest CPU target is `baseline`, if that is
    /// known.
    pub fn cpu_mismatch(&self, baseline: &str) -> Option<String> {
        let name = baseline.split(',').next()?;
        (self.cpu_level? < processor::level_of(baseline))
            .then(|| format!("it needs a {name} processor, and this is {}", self.cpu))
    }

    /// Why this machine cannot run GPU code that was built with `toolkit`, if it cannot.
    pub fn gpu_mismatch(&self, toolkit: Option<Toolkit>) -> Option<String> {
        let (Some(driver), false) = (&self.driver, self.gpus.is_empty()) else {
            return Some("this machine has no NVIDIA GPU".into());
        };
        let toolkit = toolkit?;
        cuda::driver_conflict(toolkit, driver).or_else(|| {
            let conflicts: Option<Vec<String>> =
                self.gpus.iter().map(|gpu| cuda::gpu_conflict(toolkit, gpu.capability)).collect();
            conflicts?.pop()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_served_only_by_a_true_match() {
        let machine = |capability, driver: &str| Machine {
            os: "debian-12".parse().unwrap(),
            glibc: None,
            kernel: String::new(),
            cpu: String::new(),
            cpu_level: None,
            cores: 1,
            memory: 1,
            gpus: vec![Gpu { name: "GPU".into(), capability, memory: 1 }],
            driver: driver.parse().ok(),
            root_on: None,
        };
        let cell = |os: &str, cuda: &str, driver: &str| Cell {
            artifact: "a".into(),
            os: os.parse().unwrap(),
            julia: "1.12".parse().unwrap(),
            cuda: cuda.parse().ok(),
            driver: driver.parse().ok(),
        };
        let hopper = machine(Capability(9, 0), "580.65.06");
        assert_eq!(hopper.mismatch(&cell("debian-12", "13.0", "580")), None);
        let refusals = [
            (&hopper, cell("debian-13", "", ""), "not debian-13"),
            (&hopper, cell("debian-12", "12.9", "550"), "not 550"),
            (
                &machine(Capability(7, 0), "580.65.06"),
                cell("debian-12", "13.0", ""),
                "no longer supports",
            ),
            (
                &machine(Capability(9, 0), "550.54.14"),
                cell("debian-12", "13.0", ""),
                "needs driver 580",
            ),
            (&machine(Capability(9, 0), ""), cell("debian-12", "", "580"), "no NVIDIA GPU"),
        ];
        for (machine, cell, reason) in refusals {
            assert!(machine.mismatch(&cell).unwrap().contains(reason), "{reason}");
        }
    }
}
