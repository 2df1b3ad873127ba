//! Keeping the number of downloaded Julias down, on a machine that runs unattended.

use std::path::Path;
use std::time::SystemTime;

use jlkiln_dist::files::{self, FileLock};

use super::PIN_FILE;
use crate::Context;
use crate::host::eviction::{Entry, evict};
use crate::host::tree;

/// Notes that the Julia at `prefix` is in use, if jlkiln downloaded it.
pub(super) fn touch(prefix: &Path) {
    let _ = std::fs::File::options()
        .write(true)
        .open(prefix.join(PIN_FILE))
        .and_then(|pin| pin.set_modified(SystemTime::now()));
}

/// Removes all but the `keep` that were used last. No job may be running.
pub fn prune(context: &Context, keep: usize) {
    prune_folder(&context.home.toolchains(), keep);
}

fn prune_folder(folder: &Path, keep: usize) {
    let julias = tree::entries(folder).filter(|prefix| prefix.join(PIN_FILE).exists());
    let entries = julias.map(|prefix| Entry::new(prefix.clone(), &prefix.join(PIN_FILE), 1));
    evict(entries, keep as u64, remove);
}

/// Removes a Julia that jlkiln has downloaded, and says whether it is gone.
pub fn remove(prefix: &Path) -> bool {
    let Ok(Some(_lock)) = FileLock::try_take(&prefix.with_added_extension("lock")) else {
        return false;
    };
    // The pin goes first, so that a half-removed Julia is never taken for a whole one.
    std::fs::remove_file(prefix.join(PIN_FILE)).and_then(|()| files::remove_tree(prefix)).is_ok()
}

#[cfg(test)]
#[test]
fn the_julias_that_were_used_last_stay() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a", "b", "c"] {
        files::replace(&folder.path().join(name).join(PIN_FILE), b"").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    touch(&folder.path().join("a"));
    prune_folder(folder.path(), 2);
    assert_eq!(["a", "b", "c"].map(|name| folder.path().join(name).exists()), [true, false, true]);
}
