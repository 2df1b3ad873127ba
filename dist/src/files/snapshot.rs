//! Noticing that files were written to, without reading them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::files;

/// It changes whenever its file is written or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stamp {
    Folder,
    File { size: u64, modified: SystemTime },
}

impl Stamp {
    pub fn of(metadata: &std::fs::Metadata) -> io::Result<Self> {
        Ok(match metadata.is_dir() {
            true => Self::Folder,
            false => Self::File { size: metadata.len(), modified: metadata.modified()? },
        })
    }
}

/// All that lies in a folder, by its path there. A folder that is missing is empty.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot(BTreeMap<String, Stamp>);

impl Snapshot {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let entries = entries(folder)?.into_iter();
        Ok(Self(entries.map(|(name, _, stamp)| (name, stamp)).collect()))
    }

    /// `None` if `file` is missing, or was cut short.
    pub fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    pub fn write(&self, file: &Path) -> io::Result<()> {
        fs::create_dir_all(file.with_file_name(""))?;
        fs::write(file, serde_json::to_vec(self)?)
    }

    /// Removes what was added to `folder` since. Says whether that has made it as it was.
    pub fn restore(&self, folder: &Path) -> io::Result<bool> {
        let mut unchanged = 0;
        for (name, path, stamp) in entries(folder)? {
            match self.0.get(&name) {
                Some(former) => unchanged += usize::from(*former == stamp),
                None if stamp == Stamp::Folder => files::remove_tree(&path)?,
                None => _ = files::optional(fs::remove_file(path))?,
            }
        }
        Ok(unchanged == self.0.len())
    }
}

fn entries(folder: &Path) -> io::Result<Vec<(String, PathBuf, Stamp)>> {
    let mut found = Vec::new();
    for entry in WalkDir::new(folder).min_depth(1).into_iter().filter(|_| folder.exists()) {
        let entry = entry?;
        let name = files::with_slashes(entry.path().strip_prefix(folder).unwrap_or(entry.path()));
        let stamp = Stamp::of(&entry.metadata()?)?;
        found.push((name, entry.into_path(), stamp));
    }
    Ok(found)
}
