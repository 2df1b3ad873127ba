//! What goes into a download.

mod edited;
pub(crate) mod kind;
pub(crate) mod layers;
mod licences;
mod packages;
mod path_offsets;
mod prefix;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files::with_slashes;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::pkg::lock::{JuliaPin, JuliaSource};
use jlkiln_matrix::record::Bundle;
use jlkiln_runner::Result;
use jlkiln_runner::host::PLATFORM;
use jlkiln_runner::inspect::binary::code_digest;
use jlkiln_runner::process::Stop;

pub(crate) use self::packages::used_artifacts;
use crate::environment::Build;
use crate::protocol::image::{Contents, Donor};
use crate::workspace::Dependency;

/// An image that can be started. A chained one has its donors beside it.
pub(crate) struct Linked {
    pub backend: Backend,
    pub image: PathBuf,
    pub contents: Contents,
}

/// All that is shipped, but for the file that describes it.
pub(crate) struct Files {
    pub listing: Listing,
    /// The paths of those that came with Julia.
    julias_own: BTreeSet<String>,
    pub description: Bundle,
}

/// `used` has the hashes of the lazy artifacts that were asked for.
pub(crate) fn files(
    build: &Build<'_>,
    dependencies: &[Dependency],
    linked: &Linked,
    used: &BTreeSet<String>,
) -> Result<Files, Stop> {
    let description = describe(build, linked);
    let mut listing = packages::select(build, dependencies, &linked.contents.loaded, used)?;
    let code = machine_code(linked);
    for (name, file) in &code {
        listing.insert(name.clone(), Content::File(file.clone()));
        if build.job.options.relocate {
            add_path_lists(&mut listing, build, name, file)?;
        }
    }
    let code_files: Vec<&Path> = code.iter().map(|(_, file)| file.as_path()).collect();
    let julias_own =
        kind::add_files(&mut listing, build, &description, &linked.contents, &code_files)?;
    prefix::remove(&mut listing, build)?;
    Ok(Files { listing, julias_own, description })
}

/// Whether a chained image has a copy of Julia's own sysimage. Only a Julia that jlkiln has downloaded
/// is known to have the same one on every machine.
pub(crate) fn copies_stock_image(build: &Build<'_>) -> bool {
    let is_downloaded =
        build.toolchain.is_downloaded() && build.job.julia.source != JuliaSource::Installed;
    build.job.options.kind.carries_julia() || !is_downloaded
}

fn describe(build: &Build<'_>, linked: &Linked) -> Bundle {
    let job = build.job;
    let borrows = linked.backend == Backend::Chained && !copies_stock_image(build);
    Bundle {
        format: Bundle::FORMAT,
        name: job.target.artifact.clone(),
        kind: job.options.kind,
        trim: job.options.trim,
        julia: JuliaPin { libraries: Default::default(), ..job.julia.clone() },
        cuda: job.target.cuda,
        roots: job.roots.clone(),
        build_root: build.program_path(&build.workspace.bundle()).text(),
        jlkiln: Some(env!("CARGO_PKG_VERSION").into()),
        executables: linked.contents.executables.clone(),
        borrowed_image: borrows.then(|| code_digest(&build.toolchain.stock_image())).flatten(),
        layers: Vec::new(),
    }
}

/// The image and its donors, each with its name in the bundle.
fn machine_code(linked: &Linked) -> Vec<(String, PathBuf)> {
    let mut files = vec![(PLATFORM.image_path().to_owned(), linked.image.clone())];
    for donor in &linked.contents.donors {
        files.push((path_of(donor), linked.image.with_file_name(&donor.copy)));
    }
    files
}

fn path_of(donor: &Donor) -> String {
    with_slashes(&Path::new(PLATFORM.image_path()).with_file_name(&donor.copy))
}

/// Lists, beside the `library` of this `name`, where it holds the bundle's path and the home's.
fn add_path_lists(
    listing: &mut Listing,
    build: &Build<'_>,
    name: &str,
    library: &Path,
) -> Result<()> {
    for (list, folder) in [("paths", build.workspace.bundle()), ("home", build.workspace.home())] {
        let offsets = path_offsets::find(library, &build.program_path(&folder).text())?;
        if !offsets.is_empty() {
            listing.insert(format!("{name}.{list}"), Content::Bytes(offsets));
        }
    }
    Ok(())
}
