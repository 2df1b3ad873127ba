//! Copying and writing folders.

use std::io;
use std::path::Path;

use fs_err as fs;
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files;

/// Makes `target` a writable copy of the file or folder `source`. It appears whole or not at all.
pub(crate) fn replace(source: &Path, target: &Path) -> io::Result<()> {
    let partial = target.with_added_extension("part");
    remove(&partial)?;
    target.parent().map_or(Ok(()), fs::create_dir_all)?;
    copy(&fs::canonicalize(source)?, &partial)?;
    remove(target)?;
    fs::rename(partial, target)
}

fn remove(path: &Path) -> io::Result<()> {
    if path.is_dir() { files::remove_tree(path) } else { files::optional(fs::remove_file(path)).map(drop) }
}

fn copy(source: &Path, target: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let metadata = fs::symlink_metadata(source)?;
    if metadata.is_dir() {
        fs::create_dir(target)?;
        fs::read_dir(source)?
            .try_for_each(|entry| entry.and_then(|entry| copy(&entry.path(), &target.join(entry.file_name()))))
    } else if metadata.is_symlink() {
        fs::os::unix::fs::symlink(fs::read_link(source)?, target)
    } else {
        fs::copy(source, target)?;
        fs::set_permissions(target, std::fs::Permissions::from_mode(metadata.permissions().mode() | 0o200))
    }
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
