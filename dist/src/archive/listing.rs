//! The entries of an archive, before it is packed.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;
use walkdir::WalkDir;

use super::link_stays_inside;
use crate::files::{self, RealPath};

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    File(PathBuf),
    Bytes(Vec<u8>),
    Script(String),
    Link(String),
    EmptyFolder,
}

impl Content {
    pub fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// A file that cannot be read counts as empty.
    pub fn size(&self) -> u64 {
        match self {
            Self::File(path) => path.metadata().map_or(0, |file| file.len()),
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Script(text) => text.len() as u64,
            Self::Link(_) | Self::EmptyFolder => 0,
        }
    }
}

/// An archive's entries, by their path in it, with `/` between folders.
pub type Listing = BTreeMap<String, Content>;

/// Adds all of `folder` to `listing` under `prefix`.
///
/// A link is never followed: one that leads out of `folder` is left out, so that a build cannot get
/// a file that it may not read into a download.
pub fn list_folder(listing: &mut Listing, prefix: &str, folder: &Path) -> io::Result<()> {
    let top = folder.real_path()?;
    for entry in WalkDir::new(&top).min_depth(1) {
        let entry = entry?;
        let path = entry.path().strip_prefix(&top).unwrap_or(entry.path());
        let kind = entry.file_type();
        let content = if kind.is_file() {
            Some(Content::File(entry.path().into()))
        } else if kind.is_symlink() {
            link_target(&top, path)?.map(|target| Content::Link(files::with_slashes(&target)))
        } else if kind.is_dir() && fs::read_dir(entry.path())?.next().is_none() {
            Some(Content::EmptyFolder)
        } else {
            None
        };
        if let Some(content) = content {
            listing.insert(files::with_slashes(&Path::new(prefix).join(path)), content);
        }
    }
    Ok(())
}

/// A relative target for the link at `path` under `top`, or `None` if the link leads out of `top`.
fn link_target(top: &Path, path: &Path) -> io::Result<Option<PathBuf>> {
    let target = fs::read_link(top.join(path))?;
    if link_stays_inside(path, &target) {
        return Ok(Some(target));
    }
    let up_to_top: PathBuf = path.components().skip(1).map(|_| "..").collect();
    let real = top.join(path).real_path().ok();
    Ok(real.and_then(|real| Some(up_to_top.join(real.strip_prefix(top).ok()?))))
}
