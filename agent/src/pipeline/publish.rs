//! Signing an order's answers into the store.

use jlkiln_dist::index::Index;
use jlkiln_dist::publish::{CellResult, OrderInfo, Publication, Publisher};
use jlkiln_dist::{Error as StoreError, Refusal};
use jlkiln_matrix::order::Task;
use jlkiln_matrix::order::schedule::{self, AcceptedAnswer, Answers};
use jlkiln_runner::{Context, Error, Result};

use super::{StagedOrder, summary};

/// Publishes the cells of `builds`, and those that a rule excludes. A store that is away is waited
/// for.
///
/// A build whose files are missing or damaged in staging, or too large for the store, gets that as its
/// answer, and stops no other.
pub(super) fn builds(
    context: &Context,
    staged: &StagedOrder<'_>,
    answers: &mut Answers,
    builds: &[Task],
    publisher: &Publisher<'_>,
) -> Result<Index> {
    context.start("Publishing", format_args!("to {}", publisher.store));
    let order = order_info(context, staged)?;
    let sign = |answers: &Answers, builds: &[Task]| {
        let results = cell_results(staged, answers, builds);
        let seconds =
            builds.iter().filter_map(|it| schedule::passed_build(answers, it.second_build()));
        let second_builds: Vec<_> = seconds.map(|stored| stored.digest).collect();
        let copies = staged.staging.scratch.join("copies");
        let publication = Publication {
            staging: &staged.staging.store,
            results: &results,
            second_builds: &second_builds,
            scratch: &copies,
            order: Some(&order),
        };
        context.wait_out_outage(|| Ok(publisher.publish(publication)?))
    };
    match sign(answers, builds) {
        Err(Error::Store(StoreError::Refused(_))) => {}
        other => return other,
    }
    for &build in builds {
        match sign(answers, &[build]) {
            Err(Error::Store(StoreError::Refused(Refusal::TooLarge(reason)))) => {
                answers.insert(build, AcceptedAnswer::Broken(reason));
            }
            Err(Error::Store(StoreError::Refused(fault))) => {
                let reason = format!("its files were damaged in staging: {fault}");
                answers.insert(build, AcceptedAnswer::Broken(reason));
            }
            other => _ = other?,
        }
    }
    sign(answers, builds)
}

pub(super) fn order_info(context: &Context, staged: &StagedOrder<'_>) -> Result<OrderInfo> {
    let order = &staged.order;
    let checks = order.builds().flat_map(|(_, item)| &item.checks);
    let ruled_out = order.unsupported.iter().map(|(cell, _)| cell);
    let written = context.wait_out_outage(|| staged.staging.order_time(staged.id))?;
    Ok(OrderInfo {
        project: order.project.clone(),
        written: written.unwrap_or_else(jiff::Timestamp::now),
        is_local: staged.staging.is_temporary(),
        known_sequence: order.known_sequence.unwrap_or(0),
        cells: checks.map(|check| &check.cell).chain(ruled_out).cloned().collect(),
        lists_systems: order.lists_systems,
        takes_over: context.takes_over_names,
        tree: order.tree.clone(),
        releases: order.releases.clone(),
    })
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
