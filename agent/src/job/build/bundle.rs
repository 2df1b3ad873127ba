//! What goes into a download.

use std::path::{Path, PathBuf};

use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files::with_slashes;
use jlkiln_matrix::config::{Backend, Kind};
use jlkiln_matrix::lock::JuliaPin;
use jlkiln_matrix::record::Bundle;

use super::backend::{Built, chained};
use super::compile::Compiler;
use super::workspace::Workspace;
use super::{kind, link, packages, prefix};
use crate::Result;
use crate::host::PLATFORM;
use crate::inspect::binary::code_digest;
use crate::inspect::binary::{self, Report, file_name};
use crate::inspect::libraries::is_julia_library;
use crate::julia::process::Stop;
use crate::julia::toolchain::Toolchain;

pub(super) fn listing(compiler: &mut Compiler<'_>, built: &Built) -> Result<Listing, Stop> {
    let description = describe(compiler, built)?;
    let mut listing = packages::select(compiler, &built.scan.loaded)?;
    let code = machine_code(built);
    let home = compiler.sandbox.aliases.inside(&compiler.workspace.home());
    let folders = [("paths", description.build_root.as_str()), ("home", &home.to_string_lossy())];
    for (name, file) in &code {
        listing.insert(name.clone(), Content::File(file.clone()));
        for (list, folder) in folders {
            if compiler.job.options.relocate
                && let offsets = link::path_offsets(file, folder)?
                && !offsets.is_empty()
            {
                listing.insert(format!("{name}.{list}"), Content::Bytes(offsets));
            }
        }
    }
    let code_files: Vec<&Path> = code.iter().map(|(_, file)| file.as_path()).collect();
    kind::add_files(&mut listing, compiler, &description, &built.scan, &code_files)?;
    prefix::remove(&mut listing, compiler)?;
    let description = serde_json::to_vec_pretty(&description).expect("plain data");
    listing.insert(Bundle::FILE_NAME.into(), Content::Bytes(description));
    Ok(listing)
}

fn describe(compiler: &Compiler<'_>, built: &Built) -> Result<Bundle> {
    let job = compiler.job;
    let borrows = built.backend == Backend::Chained && !chained::copies_stock_image(compiler);
    let borrowed = borrows.then(|| code_digest(&compiler.toolchain.stock_image())).flatten();
    Ok(Bundle {
        format: Bundle::FORMAT,
        name: job.target.artifact.clone(),
        kind: job.options.kind,
        trim: job.options.trim,
        julia: JuliaPin { libraries: Vec::new(), ..job.julia.clone() },
        cuda: job.target.cuda,
        roots: job.roots.clone(),
        build_root: compiler.build_root().to_string_lossy().into_owned(),
        jlkiln: Some(env!("CARGO_PKG_VERSION").into()),
        executables: built.scan.executables.clone(),
        borrowed_image: borrowed,
    })
}

/// The image and its donors, each with its name in the bundle.
fn machine_code(built: &Built) -> Vec<(String, PathBuf)> {
    let mut files = vec![(PLATFORM.image_path().to_owned(), built.image.clone())];
    for donor in &built.donors {
        let name = with_slashes(&Path::new(PLATFORM.image_path()).with_file_name(donor));
        files.push((name, built.image.with_file_name(donor)));
    }
    files
}

/// The files that came from the user or the build, and not from a public download.
pub(super) fn made_here(listing: &Listing, workspace: &Workspace) -> Listing {
    let mut own = listing.clone();
    own.retain(|path, _| {
        PLATFORM.is_part_of_image(path)
            || path.starts_with("dev/")
            || path.starts_with("project/")
            || path.ends_with("/deps/deps.jl")
            || workspace.is_private(Path::new(path))
    });
    own
}

/// Only a fault of the image itself is an error. Artifacts often hold plug-ins that nothing loads,
/// and the check shows whether they matter.
pub(super) fn scan_binaries(
    listing: &Listing,
    kind: Kind,
    toolchain: &Toolchain,
) -> Result<Report> {
    let mut provided = kind::borrowed_libraries(kind, toolchain)?;
    provided.extend(listing.keys().map(|path| file_name(Path::new(path))));
    let loadable = listing
        .iter()
        .filter(|(path, _)| path.contains(std::env::consts::DLL_SUFFIX) || path.contains("bin/"))
        .filter_map(|(path, content)| Some((path.clone(), content.file()?.into())));
    let is_provided = |library: &str| provided.contains(library) || is_julia_library(library);
    let mut report = binary::scan(&loadable.collect(), &is_provided);
    for found in &mut report.findings {
        if !found.file.as_ref().is_some_and(|file| PLATFORM.is_part_of_image(file)) {
            *found = std::mem::take(found).into_warning();
        }
    }
    Ok(report)
}
