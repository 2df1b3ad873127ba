//! Copying and writing folders.

use std::io;
use std::path::Path;

use fs_err as fs;
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files::{self, RealPath};

/// Makes `target` a writable copy of the file or folder `source`. It appears whole or not at all.
pub(crate) fn replace(source: &Path, target: &Path) -> io::Result<()> {
    let partial = target.with_added_extension("part");
    remove(&partial)?;
    target.parent().map_or(Ok(()), fs::create_dir_all)?;
    files::copy_tree(&source.real_path()?, &partial)?;
    remove(target)?;
    files::rename(&partial, target)
}

fn remove(path: &Path) -> io::Result<()> {
    if path.is_dir() { files::remove_tree(path) } else { files::optional(fs::remove_file(path)).map(drop) }
}

/// Writes the entries of `listing` that hold their own bytes.
pub(crate) fn write_generated(listing: &Listing, folder: &Path) -> io::Result<()> {
    listing.iter().try_for_each(|(path, content)| match content {
        Content::Bytes(bytes) => files::replace(&folder.join(path), bytes),
        _ => Ok(()),
    })
}

/// The bytes in the files under `path`.
pub(crate) fn size(path: &Path) -> u64 {
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Some((entry.metadata().ok()?, entry)))
        .map(|(file, entry)| if file.is_dir() { size(&entry.path()) } else { file.len() })
        .sum()
}
