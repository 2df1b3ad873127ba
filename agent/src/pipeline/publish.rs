//! Signing an order's answers into the store.

use jlkiln_dist::Error as StoreError;
use jlkiln_dist::index::Index;
use jlkiln_dist::publish::{CellResult, Publisher};
use jlkiln_matrix::order::Task;
use jlkiln_matrix::schedule::{AcceptedAnswer, Answers};

use super::{StagedOrder, summary};
use crate::{Context, Error, Result};

/// Publishes the cells of `builds`, and those that a rule excludes. A store that is away is waited
/// for.
///
/// A build whose files are missing or damaged in staging gets that as its answer, and stops no
/// other.
pub(super) fn builds(
    context: &Context,
    staged: &StagedOrder<'_>,
    answers: &mut Answers,
    builds: &[Task],
    publisher: &Publisher<'_>,
) -> Result<Index> {
    context.start("Publishing", format_args!("to {}", publisher.store));
    let sign = |answers: &Answers, builds: &[Task]| {
        let results = cell_results(staged, answers, builds);
        let copies = staged.staging.scratch.join("copies");
        context.patiently(|| Ok(publisher.publish(&staged.staging.store, &results, &copies)?))
    };
    match sign(answers, builds) {
        Err(Error::Store(StoreError::Refused(_))) => {}
        other => return other,
    }
    for &build in builds {
        match sign(answers, &[build]) {
            Err(Error::Store(StoreError::Refused(fault))) => {
                let reason = format!("its files were damaged in staging: {fault}");
                answers.insert(build, AcceptedAnswer::Broken(reason));
            }
            other => _ = other?,
        }
    }
    sign(answers, builds)
}

fn cell_results(staged: &StagedOrder<'_>, answers: &Answers, builds: &[Task]) -> Vec<CellResult> {
    let order = &staged.order;
    let mut results = Vec::new();
    for (cell, reason) in order.unsupported.iter().cloned() {
        results.push(CellResult::Unsupported { cell, reason });
    }
    for (task, _) in builds.iter().flat_map(|build| order.checks(*build)) {
        results.push(summary::cell_result(order, answers, task));
    }
    results
}
