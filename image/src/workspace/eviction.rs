//! Keeping the workspaces and the downloads within their limit on disk.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;
use jlkiln_dist::files::{self, FileLock};
use jlkiln_runner::Context;
use jlkiln_runner::host::eviction::{Entry, evict};
use jlkiln_runner::host::tree;
use jlkiln_runner::inspect::binary::file_name;

/// A build leaves its workspace's size in this file, so that the next need not count it.
pub(super) const SIZE_FILE: &str = "size";
/// The ending of a cache's name while it is being removed.
const EVICTED: &str = "jlkiln-old";

fn is_workspace(folder: &Path) -> bool {
    let has_lock = files::is_id(&file_name(folder)) && folder.with_extension("lock").exists();
    folder.is_dir() && (has_lock || folder.extension().is_some_and(|ending| ending == EVICTED))
}

fn entry(folder: PathBuf) -> Entry {
    let note = folder.join(SIZE_FILE);
    let noted = fs::read_to_string(&note).ok().and_then(|text| text.parse().ok());
    let size = noted.unwrap_or_else(|| tree::size(&folder));
    Entry::new(folder, &note, size)
}

/// Removes the workspaces that were used longest ago, and then the downloads, until the rest fit.
pub fn trim_caches(context: &Context) {
    let home = &context.home;
    let workspaces = tree::entries(&home.workspaces()).filter(|path| is_workspace(path));
    let downloads =
        Entry { path: home.depot(), used: SystemTime::now(), size: tree::size(&home.depot()) };
    let limit = context.cache_gb.saturating_mul(1_000_000_000);
    evict(workspaces.map(entry).chain([downloads]), limit, |folder| {
        let Ok(Some(_unused)) = FileLock::try_take(&folder.with_extension("lock")) else {
            return false;
        };
        // It is renamed first, so that a half-removed cache is never taken for a whole one.
        let doomed = home.workspaces().join(files::random_id()).with_extension(EVICTED);
        fs::rename(folder, &doomed).and_then(|()| files::remove_tree(&doomed)).is_ok()
    });
}
