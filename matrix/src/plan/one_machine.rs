//! The plan of `jlkiln build`: one image of each artifact, for the machine at hand.

use super::expand::expand;
use super::{Cell, Plan, TooManyCells, rule_against};
use crate::config::Config;
use crate::record::machine::Machine;

impl Plan {
    /// Of each artifact's cells, it takes the one that suits `machine` best, whichever systems and
    /// drivers the matrix lists.
    pub fn for_one_machine(
        config: &Config,
        artifacts: &[String],
        machine: &Machine,
    ) -> Result<Self, TooManyCells> {
        let (cells, _) = expand(config, &machine.os)?;
        let best = |name: &String| {
            let artifact = config.artifact(name);
            let rank = |cell: &Cell| {
                let is_possible = rule_against(cell, artifact).is_none();
                let can_be_checked = machine.mismatch(cell).is_none();
                (is_possible, can_be_checked, cell.needs_gpu(), cell.julia.clone(), cell.cuda)
            };
            let own = cells.iter().filter(|cell| cell.artifact == *name);
            own.map(|cell| moved_to(machine, cell)).max_by_key(rank)
        };
        Ok(Self::of_cells(config, artifacts.iter().filter_map(best), []))
    }
}

fn moved_to(machine: &Machine, cell: &Cell) -> Cell {
    // A cell with no toolkit needs a GPU only by naming a driver.
    let driver = match (cell.cuda, &cell.driver) {
        (None, Some(named)) => Some(machine.driver.as_ref().unwrap_or(named).clone()),
        _ => None,
    };
    Cell { os: machine.os.clone(), driver, ..cell.clone() }
}

#[cfg(test)]
#[test]
fn it_takes_the_newest_julia_and_toolkit_that_the_machine_can_check() {
    use crate::record::machine::Gpu;
    use crate::version::Capability;

    let text = "[matrix]\nos = 'ubuntu-24.04'\njulia = [1.10, 1.12]\ncuda = [12.9, 13.0]\ndriver = 580\n\
                [[artifact]]\nname = 'a'\nkind = 'app'\n[[artifact]]\nname = 'b'\nkind = 'app'";
    let chosen = |driver: &str| {
        let machine = Machine {
            os: "debian-12".parse().unwrap(),
            glibc: None,
            kernel: String::new(),
            cpu: String::new(),
            cpu_level: None,
            cores: 1,
            memory: 1,
            gpus: vec![Gpu { name: "GPU".into(), capability: Capability(9, 0), memory: 1 }],
            driver: driver.parse().ok(),
            root_on: None,
        };
        let plan = Plan::for_one_machine(&Config::parse(text).unwrap(), &["b".into()], &machine);
        Vec::from_iter(plan.unwrap().checks.iter().map(|check| check.cell.to_string()))
    };
    assert_eq!(chosen("550.54.14"), ["b on debian-12, Julia 1.12, CUDA 12.9"]);
    assert_eq!(chosen("590.10"), ["b on debian-12, Julia 1.12, CUDA 13.0"]);
}
