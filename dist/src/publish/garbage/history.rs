//! What `gc --keep` drops from the index.

use std::collections::HashSet;

use jlkiln_matrix::{Digest, Status};

use crate::index::Index;
use crate::index::table::{self, Row, TableEntry};

/// The newest `keep` entries of `row`, and those that decide what it shows and offers.
fn entries_to_keep<'r, 'a>(row: &'r Row<'a>, keep: usize) -> Vec<&'r TableEntry<'a>> {
    let newest = |status| row.history.iter().rfind(|entry| entry.status == status);
    if row.is_retired {
        // Should the cell come back, nothing from before its revocation may be offered.
        return Vec::from_iter(newest(Status::Revoked));
    }
    let last_run = row.history.iter().rfind(|entry| entry.status != Status::Untested);
    // After a backport, the users of a higher version still need this one.
    let passes = row.history.iter().filter(|entry| entry.status == Status::Pass);
    let highest_version = passes.max_by_key(|entry| entry.build.and_then(|build| build.version()));
    let decisive = [
        highest_version,
        Some(&row.current),
        last_run,
        row.last_good.as_ref(),
        newest(Status::Pass),
        newest(Status::Revoked),
    ];
    row.history.iter().rev().take(keep).chain(decisive.into_iter().flatten()).collect()
}

/// Drops old verdicts, retired cells, and the builds that only they named. No cell's status or
/// download changes.
pub(super) fn forget(index: &mut Index, keep: usize) -> usize {
    let rows = table::all_rows(index);
    let chosen: Vec<_> = rows.iter().flat_map(|row| entries_to_keep(row, keep)).collect();
    // Other verdicts on a kept image are what makes it flaky, or known to fail.
    let builds: HashSet<Digest> = chosen.iter().filter_map(|entry| entry.verdict.build).collect();
    let related =
        index.verdicts.iter().filter(|it| it.build.is_some_and(|it| builds.contains(&it)));
    let kept: HashSet<_> =
        chosen.iter().map(|entry| entry.verdict).chain(related).map(std::ptr::from_ref).collect();
    let keeps: Vec<bool> =
        index.verdicts.iter().map(|verdict| kept.contains(&std::ptr::from_ref(verdict))).collect();
    let mut decisions = keeps.iter();
    index.verdicts.retain(|_| decisions.next() == Some(&true));
    // A revoked build stays, so that the same sources are not published again.
    let revoked: HashSet<Digest> = index.revoked.iter().map(|it| it.archive).collect();
    index.builds.retain(|build| {
        builds.contains(&build.record) || build.archive().is_some_and(|it| revoked.contains(&it))
    });
    index.pruned = if keeps.contains(&false) { index.sequence } else { index.pruned };
    keeps.len() - index.verdicts.len()
}
