//! Gzipped tar files, the one format that every Julia's Pkg can install. Both directions stream.

mod pack;
mod tree_hash;
mod unpack;

use std::path::{Component, Path};

pub use self::pack::{Content, Digests, Effort, Listing, list_folder, pack, pack_and_hash};
pub use self::unpack::{MAX_ENTRIES, unpack};

/// Whether a link at `path` stays inside the archive, whatever other such links it passes through.
///
/// That holds when `..` comes only at the start of the target, and climbs no higher than the top.
fn link_stays_inside(path: &Path, target: &Path) -> bool {
    let mut parts = target.components().filter(|part| *part != Component::CurDir).peekable();
    let climbs = std::iter::from_fn(|| parts.next_if_eq(&Component::ParentDir)).count();
    !target.as_os_str().is_empty()
        && climbs < path.components().count()
        && parts.all(|part| matches!(part, Component::Normal(_)))
}
