use std::io::{self, Seek, SeekFrom};
use std::path::PathBuf;

use fs_err as fs;
use jiff::Timestamp;

use super::{Backend, Body, Condition, Listed, Opened};
use crate::Result;
use crate::files::{self, FileLock};

pub(super) struct Folder(pub PathBuf);

impl Backend for Folder {
    fn open(&self, key: &str, offset: u64) -> Result<Option<Opened>> {
        let Some(mut file) = files::optional(fs::File::open(self.0.join(key)))? else { return Ok(None) };
        file.seek(SeekFrom::Start(offset))?;
        Ok(Some(Opened { reader: Box::new(file), offset, etag: None }))
    }

    fn put(&self, key: &str, body: Body<'_>, condition: Condition<'_>) -> Result<bool> {
        let path = self.0.join(key);
        let conditional = !matches!(condition, Condition::Always);
        let _lock = conditional.then(|| FileLock::wait(&self.0.join(".lock"))).transpose()?;
        let holds = match condition {
            Condition::Always => true,
            Condition::Absent => !path.exists(),
            Condition::Unchanged(revision) => {
                files::optional(files::hash_file(&path))?.is_some_and(|now| now.sha256.to_string() == revision.0)
            }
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

    fn list(&self, prefix: &str) -> Result<Vec<Listed>> {
        let mut found = Vec::new();
        for entry in files::optional(fs::read_dir(self.0.join(prefix)))?.into_iter().flatten() {
            let entry = entry?;
            let key = format!("{prefix}{}", entry.file_name().to_string_lossy());
            match files::optional(entry.metadata())? {
                Some(metadata) if metadata.is_dir() => found.extend(self.list(&format!("{key}/"))?),
                Some(metadata) => {
                    let modified = Timestamp::try_from(metadata.modified()?).map_err(io::Error::other)?;
                    found.push(Listed { key, size: metadata.len(), modified });
                }
                None => {}
            }
        }
        Ok(found)
    }

    fn delete(&self, key: &str) -> Result<()> {
        files::optional(fs::remove_file(self.0.join(key)))?;
        Ok(())
    }
}
