//! Downloading an object to a file, and resuming where that broke off.

use std::cell::Cell;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use fs_err as fs;
use jlkiln_matrix::Blob;

use super::{Store, compare, retrying};
use crate::files::{self, FileLock, Hashing};
use crate::{Error, Result};

/// Only one process at a time downloads into a folder. It holds this file there.
pub(crate) const DOWNLOAD_LOCK: &str = ".downloading";

impl Store {
    /// Copies an object to `path`, which appears only once the object has proved to be `expected`.
    ///
    /// A transfer that breaks off is resumed, here or by a later call. `progress` gets the bytes that
    /// the file has so far. It returns the bytes that this call has transferred.
    pub fn download(
        &self,
        key: &str,
        expected: Blob,
        path: &Path,
        progress: &dyn Fn(u64),
    ) -> Result<u64> {
        let _lock = FileLock::wait(&path.with_file_name(DOWNLOAD_LOCK))?;
        let partial = path.with_added_extension("part");
        let received = &Cell::new(0);
        let transfer =
            Transfer { store: self, key, expected, partial: &partial, progress, received };
        let is_resumed = partial.exists();
        match transfer.complete() {
            // The fault may be in what an earlier process left, and not in the store.
            Err(Error::Refused(_)) if is_resumed => transfer.complete()?,
            other => other?,
        }
        files::rename(&partial, path)?;
        Ok(received.get())
    }
}

struct Transfer<'a> {
    store: &'a Store,
    key: &'a str,
    expected: Blob,
    partial: &'a Path,
    progress: &'a dyn Fn(u64),
    received: &'a Cell<u64>,
}

impl Transfer<'_> {
    fn size_so_far(&self) -> u64 {
        self.partial.metadata().map_or(0, |file| file.len())
    }

    /// Goes on for as long as each round of attempts gets further than the last.
    fn complete(&self) -> Result<()> {
        loop {
            let before = self.size_so_far();
            match retrying(|| self.resume()) {
                Err(Error::Unavailable(_)) if self.size_so_far() > before => {}
                Err(Error::Unavailable(reason)) => {
                    let advice = "Run the command again to resume.";
                    return Err(Error::Unavailable(format!("{reason}. {advice}")));
                }
                Err(Error::Refused(refusal)) => {
                    files::optional(fs::remove_file(self.partial))?;
                    return Err(refusal.into());
                }
                other => return other,
            }
        }
    }

    fn resume(&self) -> Result<()> {
        let Self { store, key, expected, partial, progress, received } = *self;
        let offset = Some(self.size_so_far()).filter(|size| *size < expected.size).unwrap_or(0);
        let opened = store.open_transfer(key, offset)?;
        let mut file = fs::OpenOptions::new().create(true).write(true).open(partial)?;
        file.set_len(opened.offset)?;
        file.seek(SeekFrom::End(0))?;

        let mut output = Hashing::new(file);
        let mut buffer = vec![0; 1 << 18];
        let mut kept = fs::File::open(partial)?;
        while let count @ 1.. = kept.read(&mut buffer)? {
            output.absorb(&buffer[..count]);
        }
        let mut reader = opened.reader.take(expected.size + 1 - opened.offset);
        let broke_off = |error| store.broke_off(key, &error);
        while let count @ 1.. = reader.read(&mut buffer).map_err(broke_off)? {
            store.interrupt.check()?;
            output.write_all(&buffer[..count])?;
            received.set(received.get() + count as u64);
            progress(output.size());
        }
        compare(key, expected, output.blob())
    }
}
