//! Whether a program is running from an install.
//!
//! No one sign shows that everywhere. `flock` may fail or hold on one node only, and `/proc` shows
//! only this user's processes on this node. An image gives the signs in `runtime/system.jl`.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jlkiln_matrix::record::Bundle;

/// In this folder beside the installs, a running program has a file named `INSTALL NODE PROCESS_ID`.
const RUNNING: &str = ".running";
/// A program that was killed leaves its file. Few clusters let a job run for this long.
const LONGEST_JOB: Duration = Duration::from_secs(14 * 24 * 3600);

/// In the order of how sure the sign is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    Unused,
    /// A program started on the node of this name, and has not been seen to end.
    Elsewhere(String),
    Here,
}

impl Usage {
    pub(super) fn of(install: &Path) -> Self {
        if is_locked(install) || is_mapped(install) {
            return Self::Here;
        }
        other_node(install).map_or(Self::Unused, Self::Elsewhere)
    }
}

/// Marks an install as in use for as long as this, or a process that inherits its file, lives.
pub struct Hold(pub File);

impl Hold {
    pub fn on(install: &Path) -> io::Result<Self> {
        let file: File = fs_err::File::open(install.join(Bundle::FILE_NAME))?.into();
        // Where there are no locks, the other signs must do.
        let _ = file.lock_shared();
        Ok(Self(file))
    }
}

/// Makes the folder in which programs say that they are running.
pub(super) fn prepare(install: &Path) -> io::Result<()> {
    if cfg!(unix) && install.exists() {
        fs_err::create_dir_all(install.with_file_name(RUNNING))?;
    }
    Ok(())
}

/// Removes the files of the programs that were killed while they ran from `install`.
pub(super) fn forget(install: &Path) {
    for mark in marks(install) {
        let _ = std::fs::remove_file(mark.path);
    }
}

struct Mark {
    path: PathBuf,
    node: String,
}

fn marks(install: &Path) -> impl Iterator<Item = Mark> {
    let entries = std::fs::read_dir(install.with_file_name(RUNNING)).into_iter().flatten();
    entries.flatten().filter_map(move |entry| {
        let name = entry.file_name().into_string().ok()?;
        let (folder, rest) = name.split_once(' ')?;
        let (node, _process_id) = rest.rsplit_once(' ')?;
        (install.file_name()? == folder).then(|| Mark { path: entry.path(), node: node.into() })
    })
}

fn is_locked(install: &Path) -> bool {
    // On NFS, this lock needs a file that is open for writing.
    let file = File::options().read(true).append(true).open(install.join(Bundle::FILE_NAME));
    file.is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

/// Whether one of this user's processes on this node has a file of `folder` in its memory.
pub fn is_mapped(folder: &Path) -> bool {
    let Ok(folder) = folder.canonicalize() else { return false };
    let folder = folder.join("").to_string_lossy().into_owned();
    let mut processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.any(|process| {
        let mappings = std::fs::read(process.path().join("maps")).unwrap_or_default();
        String::from_utf8_lossy(&mappings).contains(&folder)
    })
}

fn other_node(install: &Path) -> Option<String> {
    let this_node = gethostname::gethostname();
    marks(install).find_map(|Mark { path, node }| {
        let age = path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
        (*node != this_node && age < LONGEST_JOB).then_some(node)
    })
}
