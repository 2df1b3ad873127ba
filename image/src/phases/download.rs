//! Bringing a build's packages and artifacts into its bundle.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_matrix::advisory::{RUNTIME_JLL, toolkit_refusal, toolkits_in};
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_matrix::{Digest, Finding};
use jlkiln_runner::host::tree;
use jlkiln_runner::pkg::{self, PkgCall};
use jlkiln_runner::process::Stop;
use jlkiln_runner::{Error, Result};
use jlkiln_triage::CauseId;

use crate::environment::Build;
use crate::protocol;
use crate::protocol::pkg::{Artifact, Download, Downloaded};
use crate::workspace::{
    ArtifactUse, BuildScript, Dependency, Workspace, caches, keep_only, shared_artifacts,
};

const LOST_ADVICE: &str = "List the lazy artifacts that are needed in `lazy_artifacts`. \
    A build then fails without one of those, and leaves out the rest.";

/// Brings every package and artifact of the manifest into the bundle, and takes away what other
/// builds have left: stale caches, and what packages wrote.
pub(crate) fn run(build: &Build<'_>) -> Result<Vec<Dependency>, Stop> {
    let workspace = &build.workspace;
    let dependencies = bring(build)?;
    require_toolkit(build, &dependencies)?;
    ArtifactUse::of(workspace).watch(&dependencies)?;
    caches::refresh(workspace, build.job, &dependencies)?;
    let mut is_intact = true;
    for dependency in &dependencies {
        let script = dependency.build_script(&workspace.bundle()).filter(BuildScript::has_run);
        let scratch_space = workspace.scratch_space(&dependency.uuid);
        if script.is_some() && workspace.restore(&scratch_space)? {
            continue;
        }
        files::remove_tree(&scratch_space)?;
        match script {
            Some(script) if dependency.is_developed() => script.mark_as_not_run()?,
            // The build script runs again on the pinned tree.
            Some(_) => {
                files::remove_tree(&workspace.bundle().join(&dependency.folder))?;
                is_intact = false;
            }
            None => {}
        }
    }
    if is_intact { Ok(dependencies) } else { bring(build) }
}

/// Leaves the bundle with each package and artifact as it was pinned.
pub(super) fn bring(build: &Build<'_>) -> Result<Vec<Dependency>, Stop> {
    let Build { job, workspace, .. } = build;
    let bundle = workspace.bundle();
    let packages: Vec<&Package> =
        job.packages.iter().filter(|package| !package.is_stdlib()).collect();
    let note = workspace.path().join("dependencies").join(Digest::of_json(&packages).short());
    let shipped = workspace.incoming().join("depot");
    for package in tree::entries(&shipped.join("packages")).flat_map(|it| tree::entries(&it)) {
        copy_package(workspace, &package)?;
    }
    // Starting Pkg takes seconds. But only Pkg can choose among artifacts, and its choice may
    // depend on the machine.
    let known = known_folders(&packages, &note);
    for dependency in known.iter().flatten() {
        dependency.restore(workspace)?;
    }
    if let Some(known) = known.filter(|known| known.iter().all(|it| it.is_complete(&bundle))) {
        return Ok(known);
    }

    build.phase("download");
    shared_artifacts::discard_changed(build.context)?;
    let call = PkgCall {
        toolchain: &build.toolchain,
        project: &workspace.project(),
        scratch: &workspace.scratch(),
        shipped_depot: Some(&shipped),
    };
    let request = Download { packages: &packages, lazy: job.options.lazy_artifacts.as_deref() };
    let downloaded = protocol::pkg::ask(build.context, build.log, &call, &request)?;
    let downloaded = downloaded.ok_or_else(|| Error::Infrastructure("Pkg gave no reply".into()))?;
    let copied = copy_into(build, downloaded)?;
    files::replace(&note, &serde_json::to_vec(&copied).map_err(io::Error::other)?)?;
    Ok(copied)
}

/// Fails if the runtime JLL lacks the build's toolkit. The JLL itself only logs that, and the image
/// could then never use a GPU.
fn require_toolkit(build: &Build<'_>, dependencies: &[Dependency]) -> Result<(), Stop> {
    let job = build.job;
    let refusal = || {
        let jll = job.packages.iter().find(|package| package.name == RUNTIME_JLL)?;
        let dependency = dependencies.iter().find(|dependency| dependency.uuid == jll.uuid)?;
        let file = build.workspace.bundle().join(&dependency.folder).join("Artifacts.toml");
        let offered = toolkits_in(&fs::read_to_string(file).ok()?);
        if offered.is_empty() { None } else { toolkit_refusal(jll, &offered, job.target.cuda?) }
    };
    let refusal = refusal().map(|refusal| refusal.unless_allowed(&job.options.allow));
    refusal.filter(Finding::is_error).map_or(Ok(()), |refusal| Err(Stop::failed(refusal)))
}

/// A warning for each lazy artifact that the bundle should have, and lacks.
pub(crate) fn lost_artifacts(dependencies: &[Dependency]) -> impl Iterator<Item = Finding> {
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
fn copy_into(build: &Build<'_>, downloaded: Vec<Downloaded>) -> Result<Vec<Dependency>> {
    let workspace = &build.workspace;
    let bundle = &workspace.bundle();
    let mut dependencies = Vec::new();
    for Downloaded { uuid, folder, artifacts, lost } in downloaded {
        let folder = match folder.strip_prefix(bundle) {
            Ok(developed) => developed.into(),
            Err(_) => copy_package(workspace, &folder)?,
        };
        let artifacts = artifacts.into_iter().map(|artifact| copy_artifact(build, artifact));
        let artifacts = artifacts.collect::<Result<_>>()?;
        dependencies.push(Dependency { uuid, folder, artifacts, lost });
    }
    let places = dependencies.iter().flat_map(|dependency| &dependency.artifacts);
    let artifacts: BTreeSet<PathBuf> = places.map(|it| bundle.join(&it.folder)).collect();
    // Artifacts can be huge. Other projects' packages stay, since Julia 1.10 judges a cache by
    // their files' times.
    keep_only(&bundle.join("depot/artifacts"), &|path| artifacts.contains(path))?;
    Ok(dependencies)
}

fn copy_package(workspace: &Workspace, source: &Path) -> Result<PathBuf> {
    fill_place(workspace, &pkg::place_of_package(source), |copy| Ok(tree::replace(source, copy)?))
}

fn copy_artifact(build: &Build<'_>, artifact: Artifact) -> Result<Artifact> {
    let source = &artifact.folder;
    let folder = fill_place(&build.workspace, &pkg::place_of_artifact(source), |copy| {
        match shared_artifacts::can_share(build.context, source) {
            true => shared_artifacts::share(build.context, source, copy),
            false => Ok(tree::replace(source, copy)?),
        }
    })?;
    Ok(Artifact { folder, ..artifact })
}

/// A place in a depot names its content, so a copy is stale only if it was written to. It returns
/// that place, relative to the bundle.
fn fill_place(
    workspace: &Workspace,
    place: &Path,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let place = Path::new("depot").join(place);
    let copy = workspace.bundle().join(&place);
    if !workspace.restore(&copy)? || !copy.exists() {
        fill(&copy)?;
        workspace.pin(&copy)?;
    }
    Ok(place)
}
