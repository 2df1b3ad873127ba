//! Whether a program is running from an install.
//!
//! No one sign shows that everywhere. `flock` may fail or hold on one node only, and `/proc` shows
//! only this user's processes on this node. An image gives the signs in `runtime/system.jl`.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use jlkiln_matrix::record::Bundle;

/// A running program has a file here that is named `NODE PROCESS_ID`.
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
        fs_err::create_dir_all(install.join(RUNNING))?;
    }
    Ok(())
}

fn is_locked(install: &Path) -> bool {
    // On NFS, this lock needs a file that is open for writing.
    let file = File::options().read(true).append(true).open(install.join(Bundle::FILE_NAME));
    file.is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

fn is_mapped(install: &Path) -> bool {
    let Ok(folder) = install.canonicalize() else { return false };
    let folder = folder.join("").to_string_lossy().into_owned();
    let mut processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.any(|process| {
        let mappings = std::fs::read(process.path().join("maps")).unwrap_or_default();
        String::from_utf8_lossy(&mappings).contains(&folder)
    })
}

fn other_node(install: &Path) -> Option<String> {
    let this_node = gethostname::gethostname();
    std::fs::read_dir(install.join(RUNNING)).ok()?.flatten().find_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let (node, _) = name.rsplit_once(' ')?;
        let age = entry.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
        (node != this_node && age < LONGEST_JOB).then(|| node.into())
    })
}
