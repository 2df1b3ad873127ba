//! Which images are of a project's releases.
//!
//! Every commit from one release to the next has the same version number, so only trees tell them
//! apart.

use std::collections::{BTreeSet, HashSet};

use jlkiln_matrix::Digest;
use jlkiln_matrix::record::job::Revision;

use super::merge::OrderInfo;
use crate::index::{BuildEntry, Index, Verdict};
use crate::store::Store;
use crate::store::records::read_record;
use crate::{Error, Result};

/// Notes that `builds` are of the tree of `order`, and marks the images of its releases. Says
/// whether that changed anything.
pub(crate) fn apply(
    store: &Store,
    index: &mut Index,
    order: &OrderInfo,
    builds: &[BuildEntry],
) -> Result<bool> {
    let answers: HashSet<Digest> = builds.iter().map(|build| build.record).collect();
    let is_own = |build: &&mut BuildEntry| {
        let owner = index.owners.get(&build.target.artifact.to_ascii_lowercase());
        build.download.is_some() && owner == Some(&order.project)
    };
    let mut own: Vec<&mut BuildEntry> = index.builds.iter_mut().filter(is_own).collect();

    let mut has_changed = false;
    for build in &mut own {
        // An image is reused for a commit that changes none of its inputs.
        let tree = match answers.contains(&build.record) {
            true => order.tree.clone(),
            false => tree_by_commit(store, build, order)?,
        };
        if let (Some(details), Some(tree)) = (&mut build.details, tree) {
            has_changed |= details.trees.insert(tree);
        }
    }

    // A shallow clone has no tags, so what the store has learnt from earlier orders counts too.
    let mut released = BTreeSet::new();
    for (version, release) in &order.releases {
        released.insert((version.clone(), release.tree.clone()));
    }
    for details in own.iter().flat_map(|build| &build.details) {
        if let (Some(version), Some(true)) = (&details.version, details.is_release)
            && !order.releases.contains_key(version)
        {
            released.extend(details.trees.iter().map(|tree| (version.clone(), tree.clone())));
        }
    }
    for build in own {
        let Some(details) = &mut build.details else { continue };
        let of_version = released.iter().filter(|(it, _)| Some(it) == details.version.as_ref());
        let Some(is_release) = of_version.map(|(_, tree)| details.trees.contains(tree)).max()
        else {
            continue;
        };
        if details.is_release.replace(is_release) != Some(is_release) {
            has_changed = true;
            // Its cell may have no new verdict, which is what has a page written again.
            let is_new =
                |it: &Verdict| it.sequence == index.sequence && it.build == Some(build.record);
            if !index.verdicts.iter().any(is_new) {
                index.pruned = index.sequence;
            }
        }
    }
    Ok(has_changed)
}

/// The tree of an image that has none noted, if it was built from a release's very commit.
fn tree_by_commit(store: &Store, build: &BuildEntry, order: &OrderInfo) -> Result<Option<String>> {
    let Some(details) = &build.details else { return Ok(None) };
    let release = details.version.as_ref().and_then(|version| order.releases.get(version));
    let Some(Revision { commit, tree }) = release else { return Ok(None) };
    if !details.trees.is_empty() || details.commit.as_ref() != Some(commit) {
        return Ok(None);
    }
    match read_record(store, build.record) {
        Ok(record) if record.build_job().is_some_and(|job| !job.origin.dirty) => {
            Ok(Some(tree.clone()))
        }
        Ok(_) | Err(Error::Refused(_)) => Ok(None),
        Err(error) => Err(error),
    }
}
