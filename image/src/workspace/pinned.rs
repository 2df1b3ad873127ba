//! Keeping a workspace's packages and artifacts as they were pinned, or as their own build script
//! left them.
//!
//! Their folders are writable, and other projects share them. Whatever any other code writes there
//! must reach no download.

use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_dist::files::snapshot::Snapshot;
use jlkiln_matrix::Digest;
use jlkiln_runner::Result;
use jlkiln_runner::host::tree;

use super::Workspace;

impl Workspace {
    /// Where the snapshot of `folder` is kept. That of a private package serves only one build,
    /// since the config chooses its files.
    fn snapshot_file(&self, folder: &Path) -> PathBuf {
        let name = Digest::of_json(&folder).short();
        let is_private = folder.strip_prefix(self.bundle()).is_ok_and(|it| self.is_private(it));
        if is_private {
            self.scratch().join(name)
        } else {
            self.path().join("snapshots").join(name)
        }
    }

    fn snapshot(&self, folder: &Path) -> Option<Snapshot> {
        Snapshot::read(&self.snapshot_file(folder))
    }

    /// Gives the files under `folder` the time that the rules ask for, if they ask for one.
    pub fn set_file_times(&self, folder: &Path) -> Result<()> {
        Ok(self.rules.file_time.map_or(Ok(()), |time| tree::set_times(folder, time))?)
    }

    /// Takes what `folder` holds now for what it should hold.
    pub fn pin(&self, folder: &Path) -> Result<()> {
        self.set_file_times(folder)?;
        Ok(Snapshot::of(folder)?.write(&self.snapshot_file(folder))?)
    }

    pub fn unpin(&self, folder: &Path) -> Result<()> {
        files::optional(fs::remove_file(self.snapshot_file(folder)))?;
        Ok(())
    }

    pub fn is_as_pinned(&self, folder: &Path) -> Result<bool> {
        Ok(self.snapshot(folder) == Some(Snapshot::of(folder)?))
    }

    /// Makes `folder` as it was pinned, and says whether that worked. If not, it is removed.
    pub fn restore(&self, folder: &Path) -> Result<bool> {
        let is_restored = match self.snapshot(folder) {
            Some(snapshot) => snapshot.restore(folder)?,
            None => false,
        };
        if !is_restored {
            files::remove_tree(folder)?;
        }
        Ok(is_restored)
    }
}
