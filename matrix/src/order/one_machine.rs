//! The plan of `jlkiln build`: one image of each artifact, for the machine at hand.

use crate::config::Config;
use crate::plan::{Cell, Plan, TooManyCells, rule_against};
use crate::record::machine::Machine;
use crate::series::{JuliaRequest, Series};
use crate::version::Toolkit;

/// The Julia and the toolkit that the user has named, whether or not the matrix has them.
#[derive(Default)]
pub struct Wish {
    pub julia: Option<JuliaRequest>,
    pub cuda: Option<Toolkit>,
}

impl Plan {
    /// Of each artifact's cells, it takes the one that suits `wish` and `machine` best, whichever
    /// systems and drivers the matrix lists.
    pub fn for_one_machine(
        config: &Config,
        artifacts: &[String],
        wish: &Wish,
        machine: &Machine,
    ) -> Result<Self, TooManyCells> {
        let whole = Self::new(config, &machine.os)?;
        // A cell that a listed system or driver rules out may still work on this machine.
        let ruled_out = whole.skipped.into_iter().filter(|it| !it.excluded).map(|it| it.cell);
        let cells: Vec<Cell> =
            whole.checks.into_iter().map(|it| it.cell).chain(ruled_out).collect();
        let best = |name: &String| {
            let rank = |listed: &&Cell| {
                let cell = adapted(listed, wish, machine);
                let is_as_listed = (&cell.julia, cell.cuda) == (&listed.julia, listed.cuda);
                let is_possible = rule_against(&cell, config.artifact(name)).is_none();
                let can_be_checked = machine.mismatch(&cell).is_none();
                // A request for any Julia gets the user's own, or the newest.
                let series = cell.julia.series().map_or(u32::MAX, Series::minor);
                (is_as_listed, is_possible, can_be_checked, cell.needs_gpu(), series, cell.cuda)
            };
            let own = cells.iter().filter(|cell| cell.artifact == *name);
            own.max_by_key(rank).map(|listed| adapted(listed, wish, machine))
        };
        Ok(Self::of_cells(config, artifacts.iter().filter_map(best), []))
    }
}

fn adapted(cell: &Cell, wish: &Wish, machine: &Machine) -> Cell {
    let cuda = wish.cuda.or(cell.cuda);
    // A cell with no toolkit needs a GPU only by naming a driver.
    let driver = match (cuda, &cell.driver) {
        (None, Some(named)) => Some(machine.driver.as_ref().unwrap_or(named).clone()),
        _ => None,
    };
    let julia = wish.julia.as_ref().unwrap_or(&cell.julia).clone();
    Cell { artifact: cell.artifact.clone(), os: machine.os.clone(), julia, cuda, driver }
}

#[cfg(test)]
#[test]
fn it_takes_the_newest_julia_and_toolkit_that_the_machine_can_check() {
    use crate::record::machine::Gpu;
    use crate::version::Capability;

    let text = "[matrix]\nos = 'ubuntu-24.04'\njulia = ['1.10.4', 1.12]\ncuda = [12.9, 13.0]\ndriver = 580\n\
                exclude = { julia = '1.10.4', cuda = 13.0 }\n\
                [[artifact]]\nname = 'a'\nkind = 'app'\n[[artifact]]\nname = 'b'\nkind = 'app'";
    let chosen = |driver: &str, julia: &str| {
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
        let wish = Wish { julia: julia.parse().ok(), cuda: None };
        let plan =
            Plan::for_one_machine(&Config::parse(text).unwrap(), &["b".into()], &wish, &machine);
        Vec::from_iter(plan.unwrap().checks.iter().map(|check| check.cell.to_string()))
    };
    assert_eq!(chosen("550.54.14", "none"), ["b on debian-12, Julia 1.12, CUDA 12.9"]);
    assert_eq!(chosen("590.10", "none"), ["b on debian-12, Julia 1.12, CUDA 13.0"]);
    assert_eq!(chosen("590.10", "1.10.4"), ["b on debian-12, Julia 1.10.4, CUDA 12.9"]);
    assert_eq!(chosen("590.10", "1.11"), ["b on debian-12, Julia 1.11, CUDA 13.0"]);
}
