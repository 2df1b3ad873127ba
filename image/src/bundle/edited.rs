//! Shipping an edited copy of a file in the place of the original.

use std::path::PathBuf;

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_runner::Result;

/// Writes `bytes` to `copy`, with the permissions of `file`, and makes `file` name that copy.
pub(super) fn substitute(file: &mut PathBuf, bytes: &[u8], copy: PathBuf) -> Result<()> {
    let permissions = fs::metadata(&file)?.permissions();
    files::replace(&copy, bytes)?;
    fs::set_permissions(&copy, permissions)?;
    *file = copy;
    Ok(())
}
