//! Keeping the workspaces, the layers and the downloads within their limit on disk.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;
use jlkiln_dist::client::install::USED_FILE;
use jlkiln_dist::files::{self, FileLock};
use jlkiln_runner::Context;
use jlkiln_runner::host::eviction::{Entry, evict};
use jlkiln_runner::host::tree;
use jlkiln_runner::inspect::binary::file_name;

/// A build leaves its workspace's size in this file, so that the next need not count it.
pub(super) const SIZE_FILE: &str = "size";
/// The ending of a cache's name while it is being removed.
const EVICTED: &str = "jlkiln-old";

/// Whether `folder` is a workspace, a layer, or what is left of one.
fn is_cache(folder: &Path) -> bool {
    let has_lock = files::is_id(&file_name(folder)) && folder.with_extension("lock").exists();
    folder.is_dir() && (has_lock || folder.extension().is_some_and(|ending| ending == EVICTED))
}

pub fn caches_under(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    tree::entries(folder).filter(|path| is_cache(path))
}

pub(super) fn workspace_entry(folder: PathBuf) -> Entry {
    let note = folder.join(SIZE_FILE);
    let noted = fs::read_to_string(&note).ok().and_then(|text| text.parse().ok());
    let size = noted.unwrap_or_else(|| tree::size_on_disk(&folder));
    Entry::new(folder, &note, size)
}

pub(super) fn layer_entry(folder: PathBuf) -> Entry {
    Entry::new(folder.clone(), &folder.join(USED_FILE), tree::size_on_disk(&folder))
}

/// Removes the workspaces and layers that were used longest ago, and then the downloads, until the
/// rest fit.
pub fn trim_caches(context: &Context) {
    let home = &context.home;
    let workspaces = caches_under(&home.workspaces()).map(workspace_entry);
    let layers = [home.packed_layers(), home.checked_layers()];
    let layers = layers.iter().flat_map(|folder| caches_under(folder)).map(layer_entry);
    let size = tree::size_on_disk(&home.depot());
    let downloads = Entry { path: home.depot(), used: SystemTime::now(), size };
    let limit = context.cache_gb.saturating_mul(1_000_000_000);
    evict(workspaces.chain(layers).chain([downloads]), limit, |folder| remove(context, folder));
}

/// Says whether it is gone. One that is in use stays.
pub fn remove(context: &Context, folder: &Path) -> bool {
    let Ok(Some(_unused)) = FileLock::try_take(&folder.with_extension("lock")) else {
        return false;
    };
    // It is renamed first, so that a half-removed cache is never taken for a whole one.
    let workspaces = context.home.workspaces();
    let doomed = workspaces.join(files::random_id()).with_extension(EVICTED);
    let renamed = fs::create_dir_all(&workspaces).and_then(|()| fs::rename(folder, &doomed));
    renamed.and_then(|()| files::remove_tree(&doomed)).is_ok()
}
