//! File operations that differ between Linux and Windows.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use fs_err as fs;

/// On Windows, a virus scanner or an indexer may hold a new file for a moment, so there it tries
/// for 5 seconds.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    const SHARING_VIOLATION: i32 = 32;
    let is_held = |error: &io::Error| {
        let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
        cfg!(windows) && (is_denied || error.raw_os_error() == Some(SHARING_VIOLATION))
    };
    let backoff = ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(50);
    let renamed = (|| std::fs::rename(from, to)).retry(backoff).when(is_held).call();
    // The last try names both paths in its error.
    renamed.or_else(|_| fs::rename(from, to))
}

pub trait RealPath {
    /// As `canonicalize`, but without the `\\?\` in front on Windows, which Julia cannot use.
    fn real_path(&self) -> io::Result<PathBuf>;
}

impl RealPath for Path {
    fn real_path(&self) -> io::Result<PathBuf> {
        Ok(dunce::simplified(&fs::canonicalize(self)?).into())
    }
}

/// A relative path with `/` between its folders, as archives and records hold it.
pub fn with_slashes(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// Windows has no such mark, but Pkg needs one there on what it unpacks.
pub fn is_executable(path: &Path) -> bool {
    #[cfg(unix)]
    return path
        .metadata()
        .is_ok_and(|file| std::os::unix::fs::MetadataExt::mode(&file) & 0o100 != 0);
    #[cfg(windows)]
    return path.extension().is_some_and(|end| {
        ["exe", "dll", "cmd", "bat"].iter().any(|e| end.eq_ignore_ascii_case(e))
    });
}

/// Makes `link` lead to `target`, which may be relative to it. Windows lets few users do that, so
/// there it is a copy.
pub fn link(target: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return fs::os::unix::fs::symlink(target, link);
    #[cfg(windows)]
    return super::optional(copy_tree(&link.with_file_name("").join(target), link)).map(drop);
}

/// Makes `link` lead to the absolute path `folder`, in the place of whatever it led to. On Windows it
/// is a junction, which any user may make.
pub fn point_at_folder(link: &Path, folder: &Path) -> io::Result<()> {
    if fs::read_link(link).is_ok_and(|target| dunce::simplified(&target) == folder) {
        return Ok(());
    }
    if link.symlink_metadata().is_ok_and(|found| !found.is_symlink()) {
        let fault = format!("{} is not jlkiln's. Move it away", link.display());
        return Err(io::Error::new(io::ErrorKind::AlreadyExists, fault));
    }
    link.parent().map_or(Ok(()), fs::create_dir_all)?;
    #[cfg(unix)]
    {
        let fresh = link.with_added_extension(super::random_id());
        fs::os::unix::fs::symlink(folder, &fresh).and_then(|()| fs::rename(&fresh, link))
    }
    #[cfg(windows)]
    {
        super::optional(fs::remove_dir(link))?;
        junction::create(folder, link)
    }
}

/// Makes `target` a writable copy of the file, link or folder `source`.
pub fn copy_tree(source: &Path, target: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(source)?;
    if metadata.is_dir() {
        // A link to a folder above it would be copied into itself for ever.
        if cfg!(windows) && target.with_file_name("").real_path()?.starts_with(source.real_path()?)
        {
            return Ok(());
        }
        fs::create_dir(target)?;
        fs::read_dir(source)?.try_for_each(|entry| {
            entry.and_then(|entry| copy_tree(&entry.path(), &target.join(entry.file_name())))
        })
    } else if metadata.is_symlink() {
        link(&if cfg!(windows) { source.real_path()? } else { fs::read_link(source)? }, target)
    } else {
        fs::copy(source, target)?;
        let mut permissions = metadata.permissions();
        #[cfg(unix)]
        std::os::unix::fs::PermissionsExt::set_mode(
            &mut permissions,
            std::os::unix::fs::MetadataExt::mode(&metadata) | 0o200,
        );
        #[cfg(windows)]
        #[expect(
            clippy::permissions_set_readonly_false,
            reason = "on Windows this grants nothing to others"
        )]
        permissions.set_readonly(false);
        fs::set_permissions(target, permissions)
    }
}
