//! Local files that must survive a crash, and two processes at once.

mod claims;
mod lock;
mod portable;
mod scratch;
pub mod snapshot;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use fs_err as fs;
use jlkiln_matrix::{Blob, Digest, text};
use sha2::{Digest as _, Sha256};

pub use self::lock::FileLock;
pub use self::portable::{
    RealPath, copy_tree, is_executable, link, point_at_folder, rename, with_slashes,
};
pub use self::scratch::Scratch;

const DRAFT_PREFIX: &str = ".jlkiln-draft-";

/// Whether `path`, which has `/` between its folders, is a file that [`replace_with`] was writing.
pub fn is_draft(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.starts_with(DRAFT_PREFIX))
}

/// Replaces `path` in one step with what `fill` writes, or leaves it as it was.
pub fn replace_with(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let named = |error: io::Error| {
        io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
    };
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut file = builder.prefix(DRAFT_PREFIX).tempfile_in(folder).map_err(named)?;
    fill(file.as_file_mut()).and_then(|()| file.as_file().sync_data()).map_err(named)?;
    let written = file.into_temp_path().keep().map_err(|error| named(error.error))?;
    rename(&written, path).inspect_err(|_| _ = fs::remove_file(&written))
}

pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace_with(path, |file| file.write_all(bytes))
}

/// Has `fill` make a file or a folder at `draft`, and then names it `target`. So `target` appears
/// whole or not at all.
pub fn fill_then_rename<E: From<io::Error>>(
    draft: &Path,
    target: &Path,
    fill: impl FnOnce(&Path) -> Result<(), E>,
) -> Result<(), E> {
    remove(draft)?;
    draft.parent().map_or(Ok(()), fs::create_dir_all)?;
    let placed = fill(draft).and_then(|()| Ok(rename(draft, target)?));
    placed.inspect_err(|_| _ = remove(draft))
}

/// Gives the new file `target` the content of `source`, without a copy where the disk allows that.
pub fn link_or_copy(source: &Path, target: &Path) -> io::Result<()> {
    fs::hard_link(source, target).or_else(|_| fs::copy(source, target).map(drop))
}

/// Removes a file or a folder, if it exists.
pub fn remove(path: &Path) -> io::Result<()> {
    if path.is_dir() { remove_tree(path) } else { optional(fs::remove_file(path)).map(drop) }
}

/// Turns "not found" into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Reads a text file of at most `limit` bytes, in whatever encoding it was saved.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let message =
            format!("{} is larger than the limit of {}", path.display(), text::size(limit));
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(text::decode(&bytes))
}

pub fn remove_tree(path: &Path) -> io::Result<()> {
    optional(fs::remove_dir_all(path)).map(drop)
}

/// Counts and hashes what is written through it.
pub struct Hashing<W> {
    inner: W,
    hasher: Sha256,
    size: u64,
}

impl<W> Hashing<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, hasher: Sha256::new(), size: 0 }
    }

    /// Counts bytes that `inner` already holds.
    pub fn absorb(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn blob(&self) -> Blob {
        Blob {
            sha256: Digest::from(<[u8; 32]>::from(self.hasher.clone().finalize())),
            size: self.size,
        }
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.absorb(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

pub fn hash_reader(reader: impl Read) -> io::Result<Blob> {
    let mut sink = Hashing::new(io::sink());
    io::copy(&mut io::BufReader::with_capacity(1 << 18, reader), &mut sink)?;
    Ok(sink.blob())
}

pub fn hash_file(path: &Path) -> io::Result<Blob> {
    hash_reader(fs::File::open(path)?)
}

pub fn random_id() -> String {
    let mut bytes = [0; 8];
    getrandom::fill(&mut bytes).expect("the system has a random number generator");
    hex::encode(bytes)
}

/// Whether `name` has the form of a [`random_id`], which is also that of a short digest.
pub fn is_id(name: &str) -> bool {
    name.len() == 16 && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}
