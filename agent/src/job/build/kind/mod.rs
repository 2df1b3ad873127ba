//! What each kind of artifact adds to the image and its packages.

mod app;
mod runtime;

use std::collections::BTreeSet;
use std::path::Path;

use jlkiln_dist::archive::Listing;
use jlkiln_matrix::config::Kind;

use super::compile::Compiler;
use super::licences;
use crate::Result;
use crate::julia::toolchain::Toolchain;

/// `code` is the image, and its donors if it has any.
pub(super) fn add_files(
    listing: &mut Listing,
    compiler: &Compiler<'_>,
    code: &[&Path],
) -> Result<()> {
    match compiler.job.options.kind {
        Kind::Sysimage => listing.extend(licences::texts(&compiler.toolchain, &Listing::new())?),
        Kind::App => app::add_files(listing, compiler, code)?,
    }
    Ok(())
}

/// The libraries that an artifact gets from a Julia outside it.
pub(super) fn borrowed_libraries(kind: Kind, toolchain: &Toolchain) -> Result<BTreeSet<String>> {
    match kind {
        Kind::Sysimage => Ok(runtime::libraries(toolchain)?.into_keys().collect()),
        Kind::App => Ok(BTreeSet::new()),
    }
}
