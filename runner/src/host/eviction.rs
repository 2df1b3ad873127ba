//! Keeping a cache within its limit.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub struct Entry {
    pub path: PathBuf,
    pub used: SystemTime,
    /// In the unit of the limit. Where the limit is a count, it is 1.
    pub size: u64,
}

impl Entry {
    /// The entry at `path`, which was last used when the file `stamp` was last written.
    pub fn new(path: PathBuf, stamp: &Path, size: u64) -> Self {
        let used = stamp.metadata().and_then(|stamp| stamp.modified());
        Self { path, used: used.unwrap_or(SystemTime::UNIX_EPOCH), size }
    }
}

/// Offers `remove` the entries that were used longest ago, until the rest fit in `limit`. `remove`
/// says whether the entry is gone, since one that is in use must stay.
pub fn evict(
    entries: impl IntoIterator<Item = Entry>,
    limit: u64,
    mut remove: impl FnMut(&Path) -> bool,
) {
    let mut entries: Vec<Entry> = entries.into_iter().collect();
    entries.sort_by_key(|entry| entry.used);
    let mut total: u64 = entries.iter().map(|entry| entry.size).sum();
    for entry in entries {
        if total > limit && remove(&entry.path) {
            total -= entry.size;
        }
    }
}

#[cfg(test)]
#[test]
fn the_oldest_go_first_and_one_in_use_is_made_up_for() {
    let entries = [("new", 9), ("busy", 1), ("old", 2), ("middle", 3)].map(|(name, seconds)| {
        let used = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        Entry { path: name.into(), used, size: 10 }
    });
    let mut offered = Vec::new();
    evict(entries, 20, |path| {
        offered.push(path.display().to_string());
        path != Path::new("busy")
    });
    assert_eq!(offered, ["busy", "old", "middle"]);
}
