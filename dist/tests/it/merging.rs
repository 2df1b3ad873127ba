//! What holds for an index, however its results arrive.

use std::collections::BTreeMap;

use jlkiln_dist::index::Index;
use jlkiln_dist::index::table::rows;
use jlkiln_dist::publish::{CellResult, Publication};
use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_dist::store::Store;
use jlkiln_matrix::Status;
use jlkiln_matrix::plan::Cell;
use jlkiln_testkit::results::{Results, cell, failure, publisher};
use proptest::prelude::*;

fn table(index: &Index) -> BTreeMap<Cell, Status> {
    rows(index).iter().map(|row| (row.cell.clone(), row.current.status)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    /// An event is a cell, one of its two images, and what its check found.
    #[test]
    fn the_table_follows_each_cells_own_history_and_a_repeat_changes_nothing(
        events in prop::collection::vec((0..3usize, 0..2usize, prop::option::of(any::<bool>())), 1..9),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let key = SecretKey::generate();
        let mut results = Results::default();
        let cells = ["a debian-12 1.12", "b debian-12 1.12", "a debian-12 1.10"].map(cell);
        let images = cells.each_ref().map(|cell| ["old", "new"].map(|says| results.build(cell, says)));
        let mut expected = BTreeMap::new();
        let mut seen = BTreeMap::new();
        for &(at, image, passed) in &events {
            let cell = cells[at].clone();
            let Some(passed) = passed else {
                expected.entry(cell.clone()).or_insert(Status::Untested);
                results.outcomes.push(CellResult::Untested { cell, reason: "no machine".into(), build: None });
                continue;
            };
            results.check(&cell, &images[at][image], failure("runtime-crash").filter(|_| !passed));
            let both: &mut [bool; 2] = seen.entry((at, image)).or_default();
            both[usize::from(passed)] = true;
            expected.insert(cell, if *both == [true; 2] { Status::Flaky } else if passed { Status::Pass } else { Status::Fail });
        }

        let mut by_cell: Vec<_> = events.iter().zip(&results.outcomes).collect();
        by_cell.sort_by_key(|(event, _)| event.0);
        let orders = [results.outcomes.iter().collect::<Vec<_>>(), by_cell.into_iter().map(|(_, outcome)| outcome).collect()];
        for (name, outcomes) in ["as they came", "cell by cell"].into_iter().zip(orders) {
            let store = Store::folder(&folder.path().join(name)).unwrap();
            let publish = |outcome: &CellResult| {
                publisher(&store, &key).publish(Publication {
                    staging: &results.staging,
                    results: std::slice::from_ref(outcome),
                    second_builds: &[],
                    scratch: folder.path(),
                    order: None,
                }).unwrap()
            };
            let mut last: Option<Index> = None;
            for outcome in outcomes {
                let index = publish(outcome);
                prop_assert_eq!(&publish(outcome), &index);
                prop_assert!(last.is_none_or(|last| index.verdicts.starts_with(&last.verdicts) && index.sequence >= last.sequence));
                last = Some(index);
            }
            prop_assert_eq!(&table(&last.unwrap()), &expected, "{}", name);
        }
    }
}
