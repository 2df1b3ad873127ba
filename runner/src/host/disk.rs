//! Whether a disk is really full.

use std::io::ErrorKind;
use std::path::Path;

/// A program that ran out of space often removes what it had written, so more is asked for than a
/// full disk would have. Few single files of a build are larger.
const ROOM: u64 = 1 << 30;

/// It tries to reserve room in `folder`, which also shows a quota.
pub fn is_full(folder: &Path) -> bool {
    let reserved =
        tempfile::tempfile_in(folder).and_then(|file| fs4::FileExt::allocate(&file, ROOM));
    reserved.is_err_and(|error| {
        matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
    })
}
