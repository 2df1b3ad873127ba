//! The packages in a download: those in its image, and those that they may load later.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jlkiln_dist::archive::{Listing, list_folder};
use jlkiln_dist::files::with_slashes;
use jlkiln_matrix::pkg::file_names::is_copy_of_code;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_runner::Result;
use jlkiln_runner::process::Stop;
use jlkiln_triage::CauseId;

use crate::environment::Build;
use crate::protocol::pkg::Artifact;
use crate::workspace::{ArtifactUse, Dependency};

/// The environment, and each package's files and artifacts. `loaded` has the UUIDs of those in the
/// image, and `used` the hashes of the lazy artifacts that were asked for.
pub(super) fn select(
    build: &Build<'_>,
    dependencies: &[Dependency],
    loaded: &BTreeSet<String>,
    used: &BTreeSet<String>,
) -> Result<Listing, Stop> {
    let options = &build.job.options;
    let late = late_dependencies(build, loaded)?;
    // A trimmed image can load nothing.
    if options.withhold_sources && !options.trim && !late.is_empty() {
        return Err(lacking_sources(&late));
    }
    let root = build.workspace.bundle();
    let list = |folder: &PathBuf| -> Result<Listing> {
        let mut files = Listing::new();
        list_folder(&mut files, &with_slashes(folder), &root.join(folder))?;
        Ok(files)
    };
    let mut listing = list(&"project".into())?;
    for dependency in dependencies {
        let is_late = late.iter().any(|package| package.uuid == dependency.uuid);
        if !is_late && !loaded.contains(&dependency.uuid) {
            continue;
        }
        let mut files = list(&dependency.folder)?;
        if options.withhold_sources {
            files.retain(|path, _| !holds_code(path));
        }
        listing.extend(files);
        for artifact in &dependency.artifacts {
            let may_be_left = artifact.is_optional && options.omit_unused_artifacts;
            if !may_be_left || used.contains(&artifact.hash()) {
                listing.extend(list(&artifact.folder)?);
            }
        }
    }
    Ok(listing)
}

/// The hashes of the lazy artifacts that the image is known to need, with those `of_workload`.
pub(crate) fn used_artifacts(
    build: &Build<'_>,
    dependencies: &[Dependency],
    loaded: &BTreeSet<String>,
    of_workload: BTreeSet<String>,
) -> Result<BTreeSet<String>> {
    if let Some(original) = &build.job.repeats {
        return Ok(original.recipe.used_artifacts.clone());
    }
    // A package that is not in the image may have been precompiled all the same, as MKL_jll is for
    // FFTW.
    let in_image = dependencies.iter().filter(|dependency| loaded.contains(&dependency.uuid));
    let lazy = in_image.flat_map(|it| &it.artifacts).filter(|artifact| artifact.is_optional);
    let mut used: BTreeSet<String> = lazy.map(Artifact::hash).collect();
    let watcher = ArtifactUse::of(&build.workspace);
    // A trimmed image has no workload, and cannot download.
    if !build.job.options.trim && watcher.can_be_seen() {
        used = &used & &watcher.by_packages()?;
    }
    Ok(&used | &of_workload)
}

/// Whether `path` is a Julia file, or may be a copy or a patch of one.
fn holds_code(path: &str) -> bool {
    let endings = [".jl", "~", ".orig", ".rej", ".bak", ".patch", ".diff", ".ipynb"];
    endings.iter().any(|ending| path.to_lowercase().ends_with(ending)) || is_copy_of_code(path)
}

/// The packages that those in the image declare, directly or not, and did not load.
fn late_dependencies<'a>(build: &Build<'a>, loaded: &BTreeSet<String>) -> Result<Vec<&'a Package>> {
    let manifest = build.workspace.manifest()?;
    let packages = &build.job.packages;
    let in_image = packages.iter().filter(|package| loaded.contains(&package.uuid));
    let declared = manifest.closure(in_image.map(|package| package.name.as_str()));
    let is_late = |package: &&Package| {
        declared.contains(&package.name.as_str())
            && !loaded.contains(&package.uuid)
            && !package.is_stdlib()
    };
    Ok(packages.iter().filter(is_late).collect())
}

fn lacking_sources(late: &[&Package]) -> Stop {
    let names: Vec<&str> = late.iter().map(|package| package.name.as_str()).collect();
    let message = format!("These dependencies are not in the image: {}.", names.join(", "));
    Stop::failed(CauseId::SourcesNeeded.finding().saying(message))
}
