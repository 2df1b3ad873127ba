//! Copying and writing folders.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use fs_err as fs;
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files::{self, RealPath};
use walkdir::WalkDir;

/// Makes `target` a writable copy of the file or folder `source`. It appears whole or not at all.
pub fn replace(source: &Path, target: &Path) -> io::Result<()> {
    files::fill_then_rename(&target.with_added_extension("part"), target, |draft| {
        files::copy_tree(&source.real_path()?, draft)?;
        files::remove(target)
    })
}

/// Copies the folder `source`. Its files keep their times, by which Julia 1.10 judges a cache.
pub fn copy_with_times(source: &Path, target: &Path) -> io::Result<()> {
    files::copy_tree(source, target)?;
    for file in files_under(source).filter(|file| file.file_type().is_file()) {
        let twin = target.join(file.path().strip_prefix(source).unwrap_or(file.path()));
        let twin = fs::OpenOptions::new().write(true).open(twin)?;
        twin.file().set_modified(file.metadata()?.modified()?)?;
    }
    Ok(())
}

/// Writes the entries of `listing` that hold their own bytes.
pub fn write_generated(listing: &Listing, folder: &Path) -> io::Result<()> {
    listing.iter().try_for_each(|(path, content)| match content {
        Content::Bytes(bytes) => files::replace(&folder.join(path), bytes),
        _ => Ok(()),
    })
}

/// Gives `target` the files of the folder `source`, without copying them where both are on one
/// disk.
pub fn link_files(source: &Path, target: &Path) -> io::Result<()> {
    for entry in WalkDir::new(source) {
        let entry = entry?;
        let twin = target.join(entry.path().strip_prefix(source).unwrap_or(entry.path()));
        if entry.file_type().is_dir() {
            fs::create_dir_all(twin)?;
        } else {
            files::link_or_copy(entry.path(), &twin)?;
        }
    }
    Ok(())
}

/// The files under `path`, as far as they can be read.
pub fn files_under(path: &Path) -> impl Iterator<Item = walkdir::DirEntry> {
    WalkDir::new(path).into_iter().flatten().filter(|entry| !entry.file_type().is_dir())
}

/// The bytes in the files under `path`.
pub fn size(path: &Path) -> u64 {
    files_under(path).filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

/// As [`size`], but a file that has several names counts only with its share.
pub fn size_on_disk(path: &Path) -> u64 {
    #[cfg(unix)]
    let names = |file: &std::fs::Metadata| std::os::unix::fs::MetadataExt::nlink(file).max(1);
    #[cfg(windows)]
    let names = |_: &std::fs::Metadata| 1;
    let files = files_under(path).filter_map(|file| file.metadata().ok());
    files.map(|file| file.len() / names(&file)).sum()
}

/// What lies directly in `folder`. A folder that cannot be read has nothing.
pub fn entries(folder: &Path) -> impl Iterator<Item = std::path::PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Gives every file under `folder` the same time of modification.
pub fn set_times(folder: &Path, time: SystemTime) -> io::Result<()> {
    for file in files_under(folder).filter(|file| file.file_type().is_file()) {
        if file.metadata()?.modified()? != time {
            fs::File::open(file.path())?.file().set_modified(time)?;
        }
    }
    Ok(())
}
