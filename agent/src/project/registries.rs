//! The user's own registries, whose packages Pkg clones from their repositories.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jlkiln_image::protocol::pkg::PinnedTree;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_matrix::pkg::project::parse_table;
use jlkiln_runner::host::tree;
use jlkiln_runner::pkg;

use super::load;

const GENERAL: &str = "23338594-aafe-5451-b93e-139f81909106";

/// The `Package.toml` of each of their packages, by its UUID.
pub(super) struct OwnRegistries(BTreeMap<String, PathBuf>);

impl OwnRegistries {
    /// A package server's registries are archives, and not folders.
    pub fn read() -> Self {
        let depots = pkg::user_depots();
        let folders = depots.iter().flat_map(|depot| tree::entries(&depot.join("registries")));
        let mut files = BTreeMap::new();
        for folder in folders.filter(|folder| !folder.ends_with("General")) {
            let Ok(registry) = load(&folder.join("Registry.toml"), parse_table) else { continue };
            if registry.get("uuid").and_then(|uuid| uuid.as_str()) == Some(GENERAL) {
                continue;
            }
            let packages = registry.get("packages").and_then(|packages| packages.as_table());
            for (uuid, entry) in packages.into_iter().flatten() {
                let path = entry.get("path").and_then(|path| path.as_str()).unwrap_or_default();
                files.insert(uuid.clone(), folder.join(path).join("Package.toml"));
            }
        }
        Self(files)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` unless `package` is a release from one of them.
    pub fn tree(&self, package: &Package) -> Option<PinnedTree> {
        let description = load(self.0.get(&package.uuid)?, parse_table).ok()?;
        Some(PinnedTree {
            name: package.name.clone(),
            uuid: package.uuid.clone(),
            tree: package.tree.clone()?,
            url: description.get("repo")?.as_str()?.into(),
        })
    }
}
