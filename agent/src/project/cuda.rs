//! How a project comes to use CUDA, and which toolkits it can have.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jlkiln_matrix::advisory::{RUNTIME_JLL, toolkits_in};
use jlkiln_matrix::config::{Artifact, Backend};
use jlkiln_matrix::pkg::manifest::Manifest;
use jlkiln_matrix::series::Series;
use jlkiln_matrix::system::cuda::PACKAGES;
use jlkiln_matrix::version::Toolkit;
use jlkiln_runner::host::home::Home;
use jlkiln_runner::host::tree;
use jlkiln_runner::pkg;

use super::environment::Environment;
use super::{Folder, Project};

impl Project {
    /// The `[weakdeps]` that go into `artifact`, each with its UUID. They are those that `packages`
    /// names. With a toolkit, CUDA is among them unless `packages` lists every package by name.
    pub(crate) fn weak_dependencies_of(
        &self,
        artifact: &Artifact,
        cuda: Option<Toolkit>,
    ) -> BTreeMap<String, String> {
        let mut weak = self.folder.toml.weakdeps.clone();
        let takes_cuda =
            cuda.is_some() && (artifact.packages.is_none() || artifact.leaves_project_out());
        weak.retain(|name, _| {
            let is_named = artifact.packages.iter().flatten().any(|named| named == name);
            is_named || (takes_cuda && PACKAGES.contains(&name.as_str()))
        });
        weak
    }

    /// How CUDA.jl comes in, in words, as far as the project's files show.
    pub fn cuda_use(&self) -> Option<String> {
        let toml = &self.folder.toml;
        let mut manifests: Vec<Manifest> = self.user_manifest(None).into_iter().flatten().collect();
        let locked = self.read_lock().into_iter().flatten().flat_map(|lock| lock.environments);
        manifests.extend(locked.filter_map(|locked| Manifest::parse(&locked.manifest).ok()));
        let environment =
            Environment::new(self, &Series::NEWEST.latest_release(), None, Backend::Native);
        let developed = environment.map(|it| it.developed).unwrap_or_default();
        PACKAGES.into_iter().find_map(|name| {
            let is_indirect = manifests.iter().any(|manifest| manifest.get(name).is_some())
                || developed.values().any(|package| package.toml.deps.contains_key(name));
            let how = if toml.deps.contains_key(name) {
                "a dependency"
            } else if toml.weakdeps.contains_key(name) {
                "a weak dependency"
            } else if is_indirect {
                "a dependency of a dependency"
            } else {
                return None;
            };
            Some(format!("{name} is {how}"))
        })
    }
}

/// The toolkits of the manifest's runtime JLL. There are none if this machine does not have that
/// version of it.
pub(crate) fn offered_toolkits(manifest: &Manifest) -> Vec<Toolkit> {
    let Some(version) = manifest.get(RUNTIME_JLL).and_then(|jll| jll.version.as_ref()) else {
        return Vec::new();
    };
    let depots = Home::locate().map(|home| home.depot()).into_iter().chain(pkg::user_depots());
    let mut copies =
        depots.flat_map(|depot| tree::entries(&depot.join("packages").join(RUNTIME_JLL)));
    let is_that_version = |folder: &PathBuf| {
        let own = Folder::find(folder).ok().flatten().and_then(|it| it.toml.version?.parse().ok());
        own.as_ref() == Some(version)
    };
    let read = |folder: PathBuf| fs_err::read_to_string(folder.join("Artifacts.toml")).ok();
    toolkits_in(&copies.find(is_that_version).and_then(read).unwrap_or_default())
}
