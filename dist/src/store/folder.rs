//! A folder on this machine, or on a network drive.

use std::io::{self, Seek, SeekFrom};
use std::path::PathBuf;

use fs_err as fs;
use jiff::Timestamp;
use jlkiln_matrix::Blob;
use walkdir::WalkDir;

use super::network::Interrupt;
use super::{Body, Condition, Listed, Lookup, Opened, Storage};
use crate::Result;
use crate::files::{self, FileLock};

pub(super) struct Folder(pub PathBuf);

impl Storage for Folder {
    fn open(&self, key: &str, offset: u64, _: &Interrupt) -> Result<Lookup> {
        let Some(mut file) = files::optional(fs::File::open(self.0.join(key)))? else {
            return Ok(Lookup::Missing);
        };
        file.seek(SeekFrom::Start(offset))?;
        Ok(Lookup::Found(Opened { reader: Box::new(file), offset, etag: None }))
    }

    fn put(
        &self,
        key: &str,
        body: Body<'_>,
        condition: Condition<'_>,
        _: &Interrupt,
    ) -> Result<bool> {
        let path = self.0.join(key);
        let _lock = match condition {
            Condition::Always => None,
            _ => Some(FileLock::wait(&self.0.join(".lock"))?),
        };
        let holds = match condition {
            Condition::Always => true,
            Condition::Absent => !path.exists(),
            Condition::Unchanged(revision) => files::optional(files::hash_file(&path))?
                .is_some_and(|now| now.sha256.to_string() == revision.0),
        };
        match body {
            _ if !holds => {}
            Body::Bytes(bytes) => files::replace(&path, bytes)?,
            Body::File(source) => {
                let mut source: std::fs::File = fs::File::open(source)?.into();
                files::replace_with(&path, |file| io::copy(&mut source, file).map(drop))?;
            }
        }
        Ok(holds)
    }

    fn holds(&self, key: &str, blob: Blob) -> Result<bool> {
        Ok(files::optional(files::hash_file(&self.0.join(key)))? == Some(blob))
    }

    fn list(&self, prefix: &str) -> Result<Vec<Listed>> {
        let mut found = Vec::new();
        for entry in WalkDir::new(self.0.join(prefix)).min_depth(1) {
            // Another process may remove a file while the folder is read.
            let described = entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path())));
            let Some((file, path)) = files::optional(described.map_err(io::Error::from))? else {
                continue;
            };
            if !file.is_dir() {
                let key = files::with_slashes(path.strip_prefix(&self.0).unwrap_or(&path));
                let modified = Timestamp::try_from(file.modified()?).map_err(io::Error::other)?;
                found.push(Listed { key, size: file.len(), modified });
            }
        }
        Ok(found)
    }

    fn delete(&self, key: &str) -> Result<()> {
        files::optional(fs::remove_file(self.0.join(key)))?;
        Ok(())
    }
}
