use std::io::{self, BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use fs_err as fs;
use tar::EntryType;

use super::link_stays_inside;
use crate::{Refusal, Result, files};

pub const MAX_ENTRIES: u64 = 1_000_000;
/// Room for one entry's headers, long names and padding.
const ENTRY_OVERHEAD: u64 = 16 << 10;

/// Unpacks into `folder`, which must be new, and writes at most `max_bytes` of file content.
pub fn unpack(archive: impl Read, folder: &Path, max_bytes: u64) -> Result<()> {
    let refuse = |reason: String| Refusal::UnsafeArchive(reason);
    let damaged = |error: io::Error| refuse(format!("it is not a valid tar.gz file ({error})"));
    fs::create_dir_all(folder)?;
    let allowance = std::cell::Cell::new(ENTRY_OVERHEAD);
    let inflated = MultiGzDecoder::new(BufReader::with_capacity(1 << 18, archive));
    let mut tar = tar::Archive::new(Rationed {
        inner: BufReader::with_capacity(1 << 18, inflated),
        left: &allowance,
    });
    let mut links = Vec::new();
    let mut room = max_bytes;
    let mut buffer = vec![0; 1 << 18];
    let mut made = PathBuf::new();
    for (count, entry) in (1..).zip(tar.entries().map_err(damaged)?) {
        let mut entry = entry.map_err(damaged)?;
        if count > MAX_ENTRIES {
            return Err(refuse(format!("it has more than {MAX_ENTRIES} entries")).into());
        }
        let path = inside(&entry.path().map_err(damaged)?)?;
        room = room.checked_sub(entry.size()).ok_or_else(|| {
            refuse(format!("it holds more bytes than the {max_bytes} that its record states"))
        })?;
        allowance.set(entry.size().saturating_add(ENTRY_OVERHEAD));
        let destination = folder.join(&path);
        if let Some(parent) = destination.parent().filter(|parent| *parent != made) {
            fs::create_dir_all(parent)?;
            made = parent.into();
        }
        let link = entry
            .link_name()
            .map_err(damaged)?
            .map(|target| target.into_owned())
            .unwrap_or_default();
        match entry.header().entry_type() {
            EntryType::Directory => fs::create_dir_all(&destination)?,
            EntryType::Regular => {
                let mut file =
                    create(&destination, entry.header().mode().map_err(damaged)? & 0o100 != 0)?;
                loop {
                    match entry.read(&mut buffer).map_err(damaged)? {
                        0 => break,
                        length => file.write_all(&buffer[..length])?,
                    }
                }
            }
            EntryType::Link => fs::hard_link(folder.join(inside(&link)?), &destination)?,
            EntryType::Symlink if link_stays_inside(&path, &link) => {
                links.push((link, destination))
            }
            EntryType::Symlink => {
                return Err(refuse(format!(
                    "the link {} escapes to {}",
                    path.display(),
                    link.display()
                ))
                .into());
            }
            EntryType::XGlobalHeader => {}
            other => {
                return Err(
                    refuse(format!("{} is a special file ({other:?})", path.display())).into()
                );
            }
        }
    }
    // Links come last, so that no file was written through one.
    for (target, path) in links {
        if path.symlink_metadata().is_ok() {
            return Err(refuse(format!(
                "the link {} has other entries in its place",
                target.display()
            ))
            .into());
        }
        files::link(&target, &path)?;
    }
    Ok(())
}

fn inside(path: &Path) -> Result<PathBuf, Refusal> {
    let refuse = |what: &str| Err(Refusal::UnsafeArchive(format!("{} {what}", path.display())));
    path.components()
        .filter(|part| *part != Component::CurDir)
        .map(|part| match part {
            // There, `a:b` is a hidden stream of the file `a`, and `C:b` is on another drive.
            Component::Normal(name) if cfg!(windows) && name.as_encoded_bytes().contains(&b':') => {
                refuse("is no file name on Windows")
            }
            Component::Normal(name) => Ok(name),
            Component::ParentDir => refuse("climbs out with `..`"),
            _ => refuse("is an absolute path"),
        })
        .collect()
}

fn create(path: &Path, executable: bool) -> io::Result<fs::File> {
    let mut options = fs::OpenOptions::new();
    #[cfg(unix)]
    fs::os::unix::fs::OpenOptionsExt::mode(&mut options, if executable { 0o755 } else { 0o644 });
    #[cfg(not(unix))]
    let _ = executable;
    options.write(true).create(true).truncate(true).open(path)
}

/// Stops a header that claims a huge name from being read into memory.
struct Rationed<'a, R> {
    inner: R,
    left: &'a std::cell::Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self
            .left
            .get()
            .checked_sub(count as u64)
            .ok_or_else(|| io::Error::other("a header is too long"))?;
        self.left.set(left);
        Ok(count)
    }
}
