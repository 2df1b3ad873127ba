//! What goes into a download.

use std::path::Path;

use jlkiln_dist::archive::{Content, Listing, list_folder};
use jlkiln_dist::files::with_slashes;
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::job::BuildJob;
use jlkiln_matrix::record::Bundle;

use super::backend::Built;
use super::dependencies::Dependency;
use super::workspace::Workspace;
use super::{link, runtime};
use crate::probe::PLATFORM;
use crate::toolchain::Toolchain;
use crate::{Result, launch};

/// Whether a file of the bundle came from the user or the build, and not from a public download.
pub(super) fn is_made_here(path: &str) -> bool {
    PLATFORM.is_part_of_image(path)
        || path.starts_with("dev/")
        || path.starts_with("project/")
        || path.ends_with("/deps/deps.jl")
}

pub(super) fn listing(
    job: &BuildJob,
    toolchain: &Toolchain,
    workspace: &Workspace,
    dependencies: &[Dependency],
    built: &Built,
) -> Result<Listing> {
    let root = workspace.bundle();
    let build_root = root.to_string_lossy().into_owned();
    let mut code = vec![(PLATFORM.image_path().to_owned(), built.image.clone())];
    for donor in &built.donors {
        let name = with_slashes(&Path::new(PLATFORM.image_path()).with_file_name(donor));
        code.push((name, built.image.with_file_name(donor)));
    }
    let mut listing = Listing::new();
    for (name, file) in &code {
        listing.insert(name.clone(), Content::File(file.clone()));
        let offsets = if job.options.relocate { link::path_offsets(file, &build_root)? } else { Vec::new() };
        if !offsets.is_empty() {
            listing.insert(format!("{name}.paths"), Content::Bytes(offsets));
        }
    }
    let used = dependencies.iter().filter(|dependency| built.scan.loaded.contains(&dependency.uuid));
    let folders =
        used.flat_map(|dependency| dependency.artifacts.iter().chain([&dependency.folder]).map(|path| path.as_path()));
    for folder in folders.chain([Path::new("project")]) {
        list_folder(&mut listing, &with_slashes(folder), &root.join(folder))?;
    }
    if job.options.kind == Kind::App {
        let files: Vec<&Path> = code.iter().map(|(_, file)| file.as_path()).collect();
        runtime::add(&mut listing, toolchain, &files, job.options.trim)?;
        listing
            .insert(launch::launcher_path(&job.target.artifact, PLATFORM), Content::Script(launcher(job.options.trim)));
    }
    let description = Bundle {
        format: Bundle::FORMAT,
        name: job.target.artifact.clone(),
        kind: job.options.kind,
        trim: job.options.trim,
        julia: job.julia.clone(),
        cuda: job.target.cuda,
        roots: job.roots.clone(),
        build_root,
    };
    listing
        .insert(Bundle::FILE_NAME.into(), Content::Bytes(serde_json::to_vec_pretty(&description).expect("plain data")));
    Ok(listing)
}

fn launcher(trim: bool) -> String {
    let (script, quote) =
        if cfg!(windows) { (include_str!("launcher.cmd"), '"') } else { (include_str!("launcher.sh"), '\'') };
    let word = |flag: &&str| if flag.contains('(') { format!(" {quote}{flag}{quote}") } else { format!(" {flag}") };
    script.replace(" @START@", &launch::app_flags(trim).iter().map(word).collect::<String>())
}
