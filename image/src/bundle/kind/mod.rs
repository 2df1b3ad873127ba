//! What each kind of artifact adds to the image and its packages.

mod app;
mod library;
mod private_names;
mod runtime;
mod stdlib;

use std::collections::BTreeSet;
use std::path::Path;

use jlkiln_dist::archive::Listing;
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::record::Bundle;
use jlkiln_runner::Result;
use jlkiln_runner::process::Stop;
use jlkiln_runner::toolchain::Toolchain;

use super::licences;
use crate::environment::Build;
use crate::protocol::image::Contents;

/// `code` is the image, and its donors if it has any. It returns the paths of Julia's own files.
pub(super) fn add_files(
    listing: &mut Listing,
    build: &Build<'_>,
    bundle: &Bundle,
    contents: &Contents,
    code: &[&Path],
) -> Result<BTreeSet<String>, Stop> {
    if !bundle.kind.carries_julia() {
        listing.extend(licences::texts(&build.toolchain, &Listing::new())?);
        return Ok(BTreeSet::new());
    }
    let julias_own = add_julia(listing, build, code)?;
    if bundle.kind == Kind::App {
        app::add_launchers(listing, bundle)?;
    } else {
        private_names::give(listing, &build.workspace.file("private-names"))?;
        library::add_files(listing, build, &contents.interface)?;
    }
    Ok(julias_own)
}

/// Only an image that can still compile has a use for the standard library's sources.
fn add_julia(listing: &mut Listing, build: &Build<'_>, code: &[&Path]) -> Result<BTreeSet<String>> {
    let Build { job, toolchain, .. } = build;
    let stdlib = if job.options.trim { Listing::new() } else { stdlib::select(toolchain)? };
    let wrappers: Vec<&Path> = stdlib::wrappers(&stdlib, &job.packages).collect();
    let mut runtime = runtime::select(listing, toolchain, code, &wrappers, job.options.trim)?;
    listing.extend(licences::texts(toolchain, &runtime)?);
    if cfg!(unix) {
        runtime::adapt(&mut runtime, &build.workspace.file("runtime"))?;
    }
    runtime.extend(stdlib);
    let paths = runtime.keys().cloned().collect();
    listing.extend(runtime);
    Ok(paths)
}

/// The libraries that an artifact gets from a Julia outside it.
pub(crate) fn borrowed_libraries(kind: Kind, toolchain: &Toolchain) -> Result<BTreeSet<String>> {
    if kind.carries_julia() {
        return Ok(BTreeSet::new());
    }
    Ok(runtime::libraries(toolchain)?.into_keys().collect())
}
