//! Where a package lies in a workspace's bundle, and its build script.

use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_matrix::pkg::project::parse_table;
use jlkiln_runner::Result;
use serde::{Deserialize, Serialize};
use toml::Table;

use super::Workspace;
use crate::protocol::pkg::Artifact;

/// A package's folders, relative to the bundle.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Dependency {
    pub uuid: String,
    pub folder: PathBuf,
    pub artifacts: Vec<Artifact>,
    /// The lazy artifacts that could not be downloaded.
    pub lost: Vec<String>,
}

impl Dependency {
    pub fn developed(package: &Package) -> Self {
        Self {
            uuid: package.uuid.clone(),
            folder: Path::new("dev").join(&package.name),
            artifacts: Vec::new(),
            lost: Vec::new(),
        }
    }

    /// Whether its files are in `bundle`, and are all that it needs.
    pub fn is_complete(&self, bundle: &Path) -> bool {
        let folder = bundle.join(&self.folder);
        let has_artifacts =
            ["Artifacts.toml", "JuliaArtifacts.toml"].iter().any(|file| folder.join(file).exists());
        folder.exists() && !has_artifacts
    }

    pub fn is_developed(&self) -> bool {
        self.folder.starts_with("dev")
    }

    /// Makes its downloaded folders as they were pinned. Says whether they are all still there.
    pub fn restore(&self, workspace: &Workspace) -> Result<bool> {
        let own = (!self.is_developed()).then_some(&self.folder);
        let mut is_intact = true;
        for place in self.artifacts.iter().map(|artifact| &artifact.folder).chain(own) {
            is_intact &= workspace.restore(&workspace.bundle().join(place))?;
        }
        Ok(is_intact)
    }

    pub fn build_script(&self, bundle: &Path) -> Option<BuildScript> {
        BuildScript::of(bundle.join(&self.folder))
    }
}

/// A package's `deps/build.jl`.
pub(crate) struct BuildScript {
    /// The package's own folder.
    pub package: PathBuf,
}

impl BuildScript {
    pub fn of(package: PathBuf) -> Option<Self> {
        Some(Self { package }).filter(|script| script.file().exists())
    }

    pub fn folder(&self) -> PathBuf {
        self.package.join("deps")
    }

    pub fn file(&self) -> PathBuf {
        self.folder().join("build.jl")
    }

    fn mark(&self) -> PathBuf {
        self.folder().join(".jlkiln-built")
    }

    pub fn has_run(&self) -> bool {
        self.mark().exists()
    }

    pub fn mark_as_run(&self) -> io::Result<()> {
        fs::write(self.mark(), "")
    }

    pub fn mark_as_not_run(&self) -> io::Result<()> {
        files::optional(fs::remove_file(self.mark())).map(drop)
    }

    /// The names in `deps/Project.toml`, and under `build` in the package's `[targets]`.
    pub fn own_dependencies(&self) -> Vec<String> {
        let read = |file: PathBuf| parse_table(&fs::read_to_string(file).ok()?).ok();
        let listed = read(self.folder().join("Project.toml"))
            .and_then(|project| project.get("deps")?.clone().try_into::<Table>().ok());
        let target = read(self.package.join("Project.toml"))
            .and_then(|project| project.get("targets")?.get("build")?.clone().try_into().ok());
        let mut names: Vec<String> = target.unwrap_or_default();
        names.extend(listed.into_iter().flatten().map(|(name, _)| name));
        names
    }
}
