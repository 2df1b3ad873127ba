//! The sources of the standard library, so that a program can load any of it when it runs.

use std::path::Path;

use jlkiln_dist::archive::{Listing, list_folder};
use jlkiln_dist::files::with_slashes;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_runner::Result;
use jlkiln_runner::host::tree;
use jlkiln_runner::inspect::binary::file_name;
use jlkiln_runner::toolchain::Toolchain;

/// Parts of SuiteSparse are under the GPL, so only a project that depends on it gets them.
const GPL_WRAPPER: &str = "SuiteSparse_jll";

pub(super) fn select(toolchain: &Toolchain) -> Result<Listing> {
    let stdlib = toolchain.stdlib();
    let place = with_slashes(stdlib.strip_prefix(&toolchain.prefix).unwrap_or(&stdlib));
    let mut listing = Listing::new();
    for folder in tree::entries(&stdlib).filter(|entry| entry.is_dir()) {
        let mut files = Listing::new();
        list_folder(&mut files, "", &folder)?;
        files.retain(|path, _| !path.starts_with("test/") && !path.starts_with("docs/"));
        let name = file_name(&folder);
        listing
            .extend(files.into_iter().map(|(path, file)| (format!("{place}/{name}/{path}"), file)));
    }
    Ok(listing)
}

/// The files among `stdlib` that name the shared libraries which it opens. `packages` are those of
/// the manifest.
pub(super) fn wrappers<'a>(
    stdlib: &'a Listing,
    packages: &[Package],
) -> impl Iterator<Item = &'a Path> {
    let wants_gpl = packages.iter().any(|package| package.name == GPL_WRAPPER);
    let is_wanted = move |path: &str| wants_gpl || !path.contains(GPL_WRAPPER);
    let wrappers =
        stdlib.iter().filter(move |(path, _)| path.ends_with("_jll.jl") && is_wanted(path));
    wrappers.filter_map(|(_, content)| content.file())
}
