//! What goes into a download.

use std::collections::BTreeSet;
use std::path::Path;

use jlkiln_dist::archive::{Content, Listing, list_folder};
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::job::BuildJob;
use jlkiln_matrix::record::Bundle;

use super::workspace::{Dependency, Workspace};
use super::{link, runtime};
use crate::Result;
use crate::toolchain::Toolchain;

/// Whether a file of the bundle came from the user or the build, and not from a public download.
pub(super) fn is_made_here(path: &str) -> bool {
    path == Bundle::IMAGE || path.starts_with("dev/") || path.starts_with("project/") || path.ends_with("/deps/deps.jl")
}

pub(super) fn listing(
    job: &BuildJob,
    toolchain: &Toolchain,
    workspace: &Workspace,
    dependencies: &[Dependency],
    loaded: &BTreeSet<String>,
    image: &Path,
) -> Result<Listing> {
    let root = workspace.bundle();
    let mut listing = Listing::from([(Bundle::IMAGE.into(), Content::File(image.into()))]);
    let used = dependencies.iter().filter(|dependency| loaded.contains(&dependency.uuid));
    let folders =
        used.flat_map(|dependency| dependency.artifacts.iter().chain([&dependency.folder]).map(|path| path.as_path()));
    for folder in folders.chain([Path::new("project")]) {
        list_folder(&mut listing, &folder.to_string_lossy(), &root.join(folder))?;
    }
    let build_root = root.to_string_lossy().into_owned();
    if job.options.relocate {
        listing.insert(format!("{}.paths", Bundle::IMAGE), Content::Bytes(link::path_offsets(image, &build_root)?));
    }
    if job.options.kind == Kind::App {
        runtime::add(&mut listing, toolchain, image, job.options.trim)?;
        listing.insert(format!("bin/{}", job.target.artifact), Content::Script(launcher(job.options.trim)));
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

/// A trimmed image starts the app by itself. A whole one stays an ordinary Julia, so that it can be its own worker.
fn launcher(trim: bool) -> String {
    let start = if trim { "" } else { " --startup-file=no -e 'exit(JlkilnRuntime.run_app())'" };
    include_str!("launcher.sh").replace(" @START@", start)
}
