//! Copying and writing folders.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use fs_err as fs;
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files::{self, RealPath};
use walkdir::WalkDir;

/// Makes `target` a writable copy of the file or folder `source`. It appears whole or not at all.
pub(crate) fn replace(source: &Path, target: &Path) -> io::Result<()> {
    let partial = target.with_added_extension("part");
    remove(&partial)?;
    target.parent().map_or(Ok(()), fs::create_dir_all)?;
    files::copy_tree(&source.real_path()?, &partial)?;
    remove(target)?;
    files::rename(&partial, target)
}

/// Copies the folder `source`. Its files keep their times, by which Julia 1.10 judges a cache.
pub(crate) fn copy_with_times(source: &Path, target: &Path) -> io::Result<()> {
    files::copy_tree(source, target)?;
    for file in files_under(source).filter(|file| file.file_type().is_file()) {
        let twin = target.join(file.path().strip_prefix(source).unwrap_or(file.path()));
        let twin = fs::OpenOptions::new().write(true).open(twin)?;
        twin.file().set_modified(file.metadata()?.modified()?)?;
    }
    Ok(())
}

fn remove(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        files::remove_tree(path)
    } else {
        files::optional(fs::remove_file(path)).map(drop)
    }
}

/// Writes the entries of `listing` that hold their own bytes.
pub(crate) fn write_generated(listing: &Listing, folder: &Path) -> io::Result<()> {
    listing.iter().try_for_each(|(path, content)| match content {
        Content::Bytes(bytes) => files::replace(&folder.join(path), bytes),
        _ => Ok(()),
    })
}

/// Gives `target` the files of the folder `source`, without copying them where both are on one
/// disk.
pub(crate) fn link_files(source: &Path, target: &Path) -> io::Result<()> {
    for entry in WalkDir::new(source) {
        let entry = entry?;
        let twin = target.join(entry.path().strip_prefix(source).unwrap_or(entry.path()));
        if entry.file_type().is_dir() {
            fs::create_dir_all(twin)?;
        } else if fs::hard_link(entry.path(), &twin).is_err() {
            fs::copy(entry.path(), twin)?;
        }
    }
    Ok(())
}

/// The files under `path`, as far as they can be read.
pub(crate) fn files_under(path: &Path) -> impl Iterator<Item = walkdir::DirEntry> {
    WalkDir::new(path).into_iter().flatten().filter(|entry| !entry.file_type().is_dir())
}

/// The bytes in the files under `path`.
pub(crate) fn size(path: &Path) -> u64 {
    files_under(path).filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

/// What lies directly in `folder`. A folder that cannot be read has nothing.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = std::path::PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Gives every file under `folder` the same time of modification.
pub(crate) fn set_times(folder: &Path, time: SystemTime) -> io::Result<()> {
    for file in files_under(folder).filter(|file| file.file_type().is_file()) {
        if file.metadata()?.modified()? != time {
            fs::File::open(file.path())?.file().set_modified(time)?;
        }
    }
    Ok(())
}
