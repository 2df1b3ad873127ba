//! The folders that `jlkiln build` has filled. A sysimage in one still needs its Julia.

use std::path::Path;

use fs_err as fs;
use jlkiln_dist::client::install::read_bundle;
use jlkiln_dist::files::{self, FileLock};
use jlkiln_matrix::Digest;
use jlkiln_matrix::record::Bundle;
use jlkiln_runner::host::tree;
use jlkiln_runner::{Context, Result};

/// Remembers `folder`, and keeps any other jlkiln from filling it meanwhile.
pub(crate) fn note(context: &Context, folder: &Path) -> Result<FileLock> {
    let path = folder.to_string_lossy();
    let note = context.home.outputs().join(Digest::of(&*path).short());
    let lock = context.lock(&note.with_extension("lock"), "the same folder")?;
    files::replace(&note, path.as_bytes())?;
    Ok(lock)
}

/// The images that still lie where they were put.
pub(crate) fn bundles(context: &Context) -> impl Iterator<Item = Bundle> + use<> {
    let folders =
        tree::entries(&context.home.outputs()).filter_map(|note| fs::read_to_string(note).ok());
    folders
        .filter(|folder| !folder.is_empty())
        .filter_map(|folder| read_bundle(Path::new(&folder)).ok())
}
