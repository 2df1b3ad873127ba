//! Giving a workspace an artifact from jlkiln's depot without a copy, since one may have gigabytes.
//!
//! Code that writes to such a file writes to the depot's too. So only one user's own builds share
//! them, and an artifact that has changed is downloaded again.

use std::path::{Path, PathBuf};

use jlkiln_dist::archive::{self, Listing, list_folder};
use jlkiln_dist::files::snapshot::Snapshot;
use jlkiln_dist::files::{self, FileLock};
use jlkiln_runner::host::tree;
use jlkiln_runner::inspect::binary::file_name;
use jlkiln_runner::{Context, Result};

use super::FILE_TIME;

pub(crate) fn can_share(context: &Context, artifact: &Path) -> bool {
    cfg!(unix) && context.shares_caches && artifact.starts_with(context.home.depot())
}

fn snapshots(context: &Context) -> PathBuf {
    context.home.depot().join("shared-artifacts")
}

fn lock_depot(context: &Context) -> Result<FileLock> {
    context.lock(&context.home.depot().with_extension("lock"), "the package downloads")
}

/// Makes `target` a folder with the very files of `artifact`.
pub(crate) fn share(context: &Context, artifact: &Path, target: &Path) -> Result<()> {
    let _lock = lock_depot(context)?;
    let snapshot = snapshots(context).join(file_name(artifact));
    if !snapshot.exists() {
        note_as_whole(artifact, &snapshot)?;
    }
    files::fill_then_rename(&target.with_added_extension("part"), target, |draft| {
        Ok(tree::link_files(artifact, draft)?)
    })
}

/// The files get the time that a recorded build would give them, so that no build changes it.
fn note_as_whole(artifact: &Path, snapshot: &Path) -> Result<()> {
    tree::set_times(artifact, std::time::UNIX_EPOCH + FILE_TIME)?;
    Ok(Snapshot::of(artifact)?.write(snapshot)?)
}

/// Removes from the depot each artifact that a build has written to.
pub(crate) fn discard_changed(context: &Context) -> Result<()> {
    let _lock = lock_depot(context)?;
    for snapshot in tree::entries(&snapshots(context)) {
        let hash = file_name(&snapshot);
        let artifact = context.home.depot().join("artifacts").join(&hash);
        if Snapshot::read(&snapshot) == Some(Snapshot::of(&artifact)?) {
            continue;
        }
        // The times are new too where a cache was copied from another machine.
        let mut listing = Listing::new();
        files::optional(list_folder(&mut listing, "", &artifact))?;
        if archive::tree_sha1(&listing)? == hash {
            note_as_whole(&artifact, &snapshot)?;
        } else {
            files::remove_tree(&artifact)?;
            files::remove(&snapshot)?;
        }
    }
    Ok(())
}
