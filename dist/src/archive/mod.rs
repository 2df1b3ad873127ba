//! Gzipped tar files, the one format that every Julia's Pkg can install. Both directions stream.

mod listing;
mod pack;
mod parts;
mod tree_hash;
mod unpack;

use std::path::{Component, Path};

use jlkiln_matrix::Digest;

pub use self::listing::{Content, Listing, list_folder};
pub use self::pack::{Digests, Effort, pack, pack_and_hash, pack_layer, tree_sha1};
pub use self::unpack::{MAX_ENTRIES, unpack};

/// The name of the file that holds a part of a layer.
pub fn layer_file(part: Digest) -> String {
    format!("{part}.tar.gz")
}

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
