//! What each kind of artifact adds to the image and its packages.

mod app;
pub(super) mod library;
mod private_names;
mod runtime;
mod stdlib;

use std::collections::BTreeSet;
use std::path::Path;

use jlkiln_dist::archive::Listing;
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::record::Bundle;

use super::compile::Compiler;
use super::leaks::Scan;
use super::licences;
use crate::Result;
use crate::julia::process::Stop;
use crate::julia::toolchain::Toolchain;

/// `code` is the image, and its donors if it has any.
pub(super) fn add_files(
    listing: &mut Listing,
    compiler: &mut Compiler<'_>,
    bundle: &Bundle,
    scan: &Scan,
    code: &[&Path],
) -> Result<(), Stop> {
    match bundle.kind {
        Kind::Sysimage => listing.extend(licences::texts(&compiler.toolchain, &Listing::new())?),
        Kind::App => {
            add_julia(listing, compiler, code)?;
            app::add_launchers(listing, bundle)?;
        }
        Kind::Library => {
            add_julia(listing, compiler, code)?;
            private_names::give(listing, &compiler.file("private-names"))?;
            library::add_files(listing, compiler, &scan.interface)?;
        }
    }
    Ok(())
}

/// Only an image that can still compile has a use for the standard library's sources.
fn add_julia(listing: &mut Listing, compiler: &Compiler<'_>, code: &[&Path]) -> Result<()> {
    let Compiler { job, toolchain, .. } = compiler;
    let stdlib = if job.options.trim { Listing::new() } else { stdlib::select(toolchain)? };
    let wrappers = stdlib::wrappers(&stdlib, &job.packages);
    let code: Vec<&Path> = code.iter().copied().chain(wrappers).collect();
    let mut runtime = runtime::select(listing, toolchain, &code, job.options.trim)?;
    listing.extend(licences::texts(toolchain, &runtime)?);
    if cfg!(unix) {
        runtime::adapt(&mut runtime, &compiler.file("runtime"))?;
    }
    listing.extend(runtime);
    listing.extend(stdlib);
    Ok(())
}

/// The libraries that an artifact gets from a Julia outside it.
pub(super) fn borrowed_libraries(kind: Kind, toolchain: &Toolchain) -> Result<BTreeSet<String>> {
    if kind.carries_julia() {
        return Ok(BTreeSet::new());
    }
    Ok(runtime::libraries(toolchain)?.into_keys().collect())
}
