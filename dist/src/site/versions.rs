//! The versions that a cell or an artifact offers, and the pin that takes each.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jlkiln_matrix::Status;
use jlkiln_matrix::version::Version;

use super::download::is_unreleased;
use crate::index::BuildEntry;
use crate::index::pin::Pin;
use crate::index::table::Row;

/// A page lists no more than these, the highest.
pub(super) const VERSIONS_SHOWN: usize = 20;

/// For each version that has passed in `row`, the image that `NAME@VERSION` takes there. The highest
/// version comes first.
pub(super) fn offered<'a>(row: &Row<'a>) -> Vec<&'a BuildEntry> {
    let passed = row.history.iter().filter(|entry| entry.status == Status::Pass);
    let versions: BTreeSet<Reverse<&Version>> =
        passed.filter_map(|entry| entry.build?.version()).map(Reverse).collect();
    let images = versions.into_iter().filter_map(|Reverse(version)| image_of(row, version));
    images.take(VERSIONS_SHOWN).collect()
}

/// Where the release of a version is known, other code with its number does not count.
fn image_of<'a>(row: &Row<'a>, version: &Version) -> Option<&'a BuildEntry> {
    row.narrowed(|build| build.version() == Some(version) && !is_unreleased(build))?
        .last_good?
        .build
}

/// The pin that takes `build` in `row`: its version if that does, and else its digest.
pub(super) fn pin_of(row: &Row<'_>, build: &BuildEntry) -> Option<Pin> {
    let takes_it = |version| image_of(row, version).is_some_and(|it| it.record == build.record);
    match build.version() {
        Some(version) if takes_it(version) => Some(Pin::Version(version.clone())),
        _ => Some(Pin::Digest(build.archive()?.short())),
    }
}
