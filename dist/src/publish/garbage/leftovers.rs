//! Where a revoked image's files can still be had, once `gc` has deleted that image.

use std::collections::{BTreeSet, HashSet};

use jlkiln_matrix::Digest;

use crate::index::{Index, Revocation, Scope};
use crate::publish::revoke::relatives;
use crate::store::{Listed, Store, layout};

#[derive(Clone, Debug, PartialEq)]
pub enum Leftover {
    /// Images that were not revoked, and are of the same project and no newer.
    Images(BTreeSet<Digest>),
    /// The keys of what a publisher uploaded before the revocation, and has not listed yet.
    Reserved(Vec<String>),
    /// The store's host keeps what is deleted. This says how, and what removes it.
    History(&'static str),
}

pub(super) fn find(
    store: &Store,
    index: &Index,
    deleted: &[Listed],
    reserved: &[Listed],
) -> Vec<Leftover> {
    let deleted_keys: HashSet<&String> = deleted.iter().map(|object| &object.key).collect();
    let is_deleted = |it: &&Revocation| deleted_keys.contains(&layout::archive(it.archive));
    // Whoever names one image by its digest was told of the others then.
    let revocations: Vec<&Revocation> =
        index.revoked.iter().filter(is_deleted).filter(|it| it.scope != Scope::Image).collect();
    let Some(last_time) = revocations.iter().filter_map(|revocation| revocation.time).max() else {
        return Vec::new();
    };
    let mut leftovers = Vec::new();

    let partial = revocations.iter().filter(|revocation| revocation.scope == Scope::Present);
    let images: BTreeSet<Digest> = partial.flat_map(|it| relatives(index, it)).collect();
    if !images.is_empty() {
        leftovers.push(Leftover::Images(images));
    }

    let is_earlier = |object: &&Listed| {
        layout::is_large(&object.key) && object.modified.as_second() <= last_time.as_second()
    };
    let keys: Vec<String> = reserved.iter().filter(is_earlier).map(|it| it.key.clone()).collect();
    if !keys.is_empty() {
        leftovers.push(Leftover::Reserved(keys));
    }

    leftovers
        .extend(deleted.iter().find_map(|it| store.history_of(&it.key)).map(Leftover::History));
    leftovers
}
