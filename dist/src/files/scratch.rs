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
        let _sweeping = FileLock::wait(&parent.join(LOCK))?;
        for entry in fs::read_dir(parent)? {
            let entry = entry?;
            let lock = entry.path().join(LOCK);
            // `parent` may be a folder of the user's.
            let is_scratch = entry.file_name().to_str().is_some_and(is_id)
                && lock.metadata().is_ok_and(|lock| lock.len() == 0);
            if is_scratch && FileLock::try_take(&lock).is_ok_and(|lock| lock.is_some()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let folder = parent.join(random_id());
        Ok(Self { _lock: FileLock::wait(&folder.join(LOCK))?, folder })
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
