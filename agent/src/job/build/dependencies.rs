//! Bringing a build's packages and artifacts into its bundle.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_matrix::job::BuildJob;
use jlkiln_matrix::project::Package;
use jlkiln_matrix::{Digest, Finding};
use jlkiln_triage::CauseId;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::caches;
use super::scripts::BuildScript;
use super::workspace::{Workspace, keep_only};
use crate::host::tree;
use crate::julia::drivers::Exchange;
use crate::julia::pkg::{self, PkgCall};
use crate::julia::process::{JobLog, Stop};
use crate::julia::toolchain::Toolchain;
use crate::{Context, Error, Result};

const LOST_ADVICE: &str = "List the lazy artifacts that are needed in `lazy_artifacts`. \
    A build then fails without one of those, and leaves out the rest.";

/// A package's folders, relative to the bundle.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Dependency {
    pub uuid: String,
    pub folder: PathBuf,
    pub artifacts: Vec<PathBuf>,
    /// The lazy artifacts that could not be downloaded.
    #[serde(default)]
    lost: Vec<String>,
}

impl Dependency {
    fn developed(package: &Package) -> Self {
        Self {
            uuid: package.uuid.clone(),
            folder: Path::new("dev").join(&package.name),
            artifacts: Vec::new(),
            lost: Vec::new(),
        }
    }

    /// Whether its files are in `bundle`, and are all that it needs.
    fn is_complete(&self, bundle: &Path) -> bool {
        let folder = bundle.join(&self.folder);
        let has_artifacts =
            ["Artifacts.toml", "JuliaArtifacts.toml"].iter().any(|file| folder.join(file).exists());
        folder.exists() && !has_artifacts
    }

    pub(super) fn is_developed(&self) -> bool {
        self.folder.starts_with("dev")
    }

    /// Makes its downloaded folders as they were pinned. Says whether they are all still there.
    pub(super) fn restore(&self, workspace: &Workspace) -> Result<bool> {
        let own = (!self.is_developed()).then_some(&self.folder);
        let mut is_whole = true;
        for place in self.artifacts.iter().chain(own) {
            is_whole &= workspace.restore(&workspace.bundle().join(place))?;
        }
        Ok(is_whole)
    }

    pub(super) fn build_script(&self, bundle: &Path) -> Option<BuildScript> {
        BuildScript::of(bundle.join(&self.folder))
    }
}

/// Brings every package and artifact of the manifest into the bundle, and takes away what other
/// builds have left: stale caches, and what packages wrote.
pub(super) fn prepare(
    context: &Context,
    job: &BuildJob,
    toolchain: &Toolchain,
    workspace: &Workspace,
    log: &mut JobLog,
) -> Result<Vec<Dependency>, Stop> {
    let dependencies = bring(context, job, toolchain, workspace, log)?;
    caches::refresh(workspace, job, &dependencies)?;
    let mut is_whole = true;
    for dependency in &dependencies {
        let script = dependency.build_script(&workspace.bundle()).filter(BuildScript::has_run);
        let scratch_space = workspace.scratch_space(&dependency.uuid);
        if script.is_some() && workspace.restore(&scratch_space)? {
            continue;
        }
        files::remove_tree(&scratch_space)?;
        match script {
            Some(script) if dependency.is_developed() => script.mark_as_not_run()?,
            // It runs again on the pinned tree.
            Some(_) => {
                files::remove_tree(&workspace.bundle().join(&dependency.folder))?;
                is_whole = false;
            }
            None => {}
        }
    }
    if is_whole { Ok(dependencies) } else { bring(context, job, toolchain, workspace, log) }
}

/// Leaves the bundle with each package and artifact as it was pinned.
pub(super) fn bring(
    context: &Context,
    job: &BuildJob,
    toolchain: &Toolchain,
    workspace: &Workspace,
    log: &mut JobLog,
) -> Result<Vec<Dependency>, Stop> {
    let bundle = workspace.bundle();
    let packages: Vec<&Package> =
        job.packages.iter().filter(|package| !package.is_stdlib()).collect();
    let note = workspace.path().join("dependencies").join(Digest::of_json(&packages).short());
    let shipped = workspace.incoming().join("depot");
    for package in tree::entries(&shipped.join("packages")).flat_map(|it| tree::entries(&it)) {
        copy_folder(workspace, &package, pkg::place_of_package)?;
    }
    // Starting Pkg takes seconds. But only Pkg can choose among artifacts, and its choice may
    // depend on the machine.
    let known = known_folders(&packages, &note);
    for dependency in known.iter().flatten() {
        dependency.restore(workspace)?;
    }
    Ok(match known.filter(|known| known.iter().all(|it| it.is_complete(&bundle))) {
        Some(known) => known,
        None => {
            log.phase(context, "download");
            let scratch = workspace.scratch();
            let request = json!({ "packages": packages, "lazy": job.options.lazy_artifacts });
            let exchange = Exchange::new(&scratch, &request)?;
            let call = PkgCall {
                toolchain,
                driver: "download.jl",
                exchange: &exchange,
                project: &bundle.join("project"),
                scratch: &scratch,
                shipped_depot: Some(&shipped),
            };
            call.run(context, log)?;
            let downloaded = exchange
                .reply()?
                .ok_or_else(|| Error::Infrastructure("Pkg gave no reply".into()))?;
            let copied = copy_into(workspace, downloaded)?;
            files::replace(&note, &serde_json::to_vec(&copied).map_err(io::Error::other)?)?;
            copied
        }
    })
}

/// A warning for each lazy artifact that the bundle should have, and lacks.
pub(super) fn lost_artifacts(dependencies: &[Dependency]) -> impl Iterator<Item = Finding> {
    dependencies.iter().flat_map(|dependency| &dependency.lost).map(|name| Finding {
        advice: LOST_ADVICE.into(),
        ..CauseId::ArtifactMissing.finding().into_warning().saying(format!(
            "The lazy artifact `{name}` could not be downloaded, and is left out. \
             Code that uses it will try to download it."
        ))
    })
}

/// Where `packages` lie in the bundle, if that is known without Pkg. An earlier build may have left
/// a `note`.
fn known_folders(packages: &[&Package], note: &Path) -> Option<Vec<Dependency>> {
    if packages.iter().all(|package| package.tree.is_none()) {
        return Some(packages.iter().map(|package| Dependency::developed(package)).collect());
    }
    let noted: Vec<Dependency> = serde_json::from_slice(&fs::read(note).ok()?).ok()?;
    noted.iter().all(|dependency| dependency.artifacts.is_empty()).then_some(noted)
}

/// Copies the folders that Pkg named into the bundle's depot, and returns their places there.
fn copy_into(workspace: &Workspace, mut dependencies: Vec<Dependency>) -> Result<Vec<Dependency>> {
    let bundle = &workspace.bundle();
    let mut artifacts = BTreeSet::new();
    for dependency in &mut dependencies {
        dependency.folder = match dependency.folder.strip_prefix(bundle) {
            Ok(developed) => developed.into(),
            Err(_) => copy_folder(workspace, &dependency.folder, pkg::place_of_package)?,
        };
        for artifact in &mut dependency.artifacts {
            *artifact = copy_folder(workspace, artifact, pkg::place_of_artifact)?;
            artifacts.insert(bundle.join(artifact));
        }
    }
    // Artifacts can be huge. Other projects' packages stay, since Julia 1.10 judges a cache by
    // their files' times.
    keep_only(&bundle.join("depot/artifacts"), &|path| artifacts.contains(path))?;
    Ok(dependencies)
}

/// A place in a depot names its content, so a copy is stale only if it was written to.
fn copy_folder(
    workspace: &Workspace,
    source: &Path,
    place_of: fn(&Path) -> PathBuf,
) -> Result<PathBuf> {
    let place = Path::new("depot").join(place_of(source));
    let copy = workspace.bundle().join(&place);
    if !workspace.restore(&copy)? || !copy.exists() {
        tree::replace(source, &copy)?;
        workspace.pin(&copy)?;
    }
    Ok(place)
}
