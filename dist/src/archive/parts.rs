//! Cutting a layer into files that every host takes.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_matrix::Blob;

use super::layer_file;
use crate::files::{self, Hashing};

/// Writes a new file in `folder` whenever the last is full, and names each by its digest.
pub(super) struct Parts {
    folder: PathBuf,
    part_size: u64,
    open: Option<Hashing<fs::File>>,
    finished: Vec<Blob>,
}

impl Parts {
    pub fn new(folder: &Path, part_size: u64) -> Self {
        Self { folder: folder.into(), part_size, open: None, finished: Vec::new() }
    }

    pub fn finish(mut self) -> io::Result<Vec<Blob>> {
        self.close_part()?;
        Ok(self.finished)
    }

    fn draft(&self) -> PathBuf {
        self.folder.join("draft")
    }

    fn close_part(&mut self) -> io::Result<()> {
        let Some(part) = self.open.take().map(|file| file.blob()) else { return Ok(()) };
        self.finished.push(part);
        files::rename(&self.draft(), &self.folder.join(layer_file(part.sha256)))
    }
}

impl Write for Parts {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = match &mut self.open {
            Some(file) => file,
            None => self.open.insert(Hashing::new(fs::File::create(self.draft())?)),
        };
        let room = self.part_size - file.size();
        let count = file.write(&bytes[..room.min(bytes.len() as u64) as usize])?;
        if file.size() == self.part_size {
            self.close_part()?;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
