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

    pub(super) fn build_script(&self, bundle: &Path) -> Option<BuildScript> {
        BuildScript::of(bundle.join(&self.folder))
    }
}

/// Brings every package and artifact of the manifest into the bundle, and takes stale caches away.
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
    // Starting Pkg takes seconds. But only Pkg can choose among artifacts, and its choice may
    // depend on the machine.
    let known = known_folders(&packages, &note);
    let dependencies = match known
        .filter(|known| known.iter().all(|dependency| dependency.is_complete(&bundle)))
    {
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
                shipped_depot: Some(&workspace.incoming().join("depot")),
            };
            call.run(context, log)?;
            let downloaded = exchange
                .reply()?
                .ok_or_else(|| Error::Infrastructure("Pkg gave no reply".into()))?;
            let copied = copy_into(&bundle, downloaded)?;
            files::replace(&note, &serde_json::to_vec(&copied).map_err(io::Error::other)?)?;
            copied
        }
    };
    caches::refresh(workspace, job, &dependencies)?;
    Ok(dependencies)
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
fn copy_into(bundle: &Path, mut dependencies: Vec<Dependency>) -> Result<Vec<Dependency>> {
    let mut artifacts = BTreeSet::new();
    for dependency in &mut dependencies {
        dependency.folder = match dependency.folder.strip_prefix(bundle) {
            Ok(developed) => developed.into(),
            Err(_) => copy_folder(bundle, &dependency.folder, pkg::place_of_package)?,
        };
        for artifact in &mut dependency.artifacts {
            *artifact = copy_folder(bundle, artifact, pkg::place_of_artifact)?;
            artifacts.insert(bundle.join(artifact));
        }
    }
    // Artifacts can be huge. Other projects' packages stay, since Julia 1.10 judges a cache by
    // their files' times.
    keep_only(&bundle.join("depot/artifacts"), &|path| artifacts.contains(path))?;
    Ok(dependencies)
}

/// A place in a depot names its content, so a copy is never stale.
fn copy_folder(bundle: &Path, source: &Path, place_of: fn(&Path) -> PathBuf) -> Result<PathBuf> {
    let place = Path::new("depot").join(place_of(source));
    if !bundle.join(&place).exists() {
        tree::replace(source, &bundle.join(&place))?;
    }
    Ok(place)
}
