//! Temporary folders.

use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;

use super::{FileLock, is_id, random_id};

const LOCK: &str = ".lock";

/// A temporary folder that is removed on drop, or by the next process if this one is killed.
#[derive(Debug)]
pub struct Scratch {
    folder: PathBuf,
    _lock: FileLock,
}

impl Scratch {
    pub fn new(parent: &Path) -> io::Result<Self> {
        // Without this, a sweep could take a folder between its creation and its lock.
        let _sweeping = Self::hold_off(parent)?;
        for folder in Self::all_in(parent).filter(|folder| Self::is_abandoned(folder)) {
            let _ = fs::remove_dir_all(folder);
        }
        let folder = parent.join(random_id());
        Ok(Self { _lock: FileLock::wait(&folder.join(LOCK))?, folder })
    }

    /// While this is held, no process makes a temporary folder in `parent`.
    pub fn hold_off(parent: &Path) -> io::Result<FileLock> {
        FileLock::wait(&parent.join(LOCK))
    }

    /// The temporary folders in `parent`, which may also hold the user's files.
    pub fn all_in(parent: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = std::fs::read_dir(parent).into_iter().flatten().flatten();
        let named = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_id));
        let has_lock =
            |folder: &PathBuf| folder.join(LOCK).metadata().is_ok_and(|it| it.len() == 0);
        named.map(|entry| entry.path()).filter(has_lock)
    }

    /// Whether the process that made `folder` has ended.
    pub fn is_abandoned(folder: &Path) -> bool {
        FileLock::try_take(&folder.join(LOCK)).is_ok_and(|lock| lock.is_some())
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}
