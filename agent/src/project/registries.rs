//! The user's own registries, whose packages Pkg clones from their repositories.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use jlkiln_dist::files;
use jlkiln_image::protocol::pkg::PinnedTree;
use jlkiln_matrix::config::check_name;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_matrix::pkg::project::parse_table;
use jlkiln_matrix::text::urls::without_credentials;
use jlkiln_runner::host::tree;
use jlkiln_runner::{Error, Result, pkg};

use super::load;

const GENERAL: &str = "23338594-aafe-5451-b93e-139f81909106";

/// In a registry that [`add_registry`] has made, and may replace.
const MARK: &str = ".added-by-jlkiln";

/// Clones the registry at `url` into the user's first depot, unless the user has put it there.
pub fn add_registry(url: &str) -> Result<()> {
    let no_depot =
        || Error::Usage("there is no depot for the registries. Set JULIA_DEPOT_PATH.".into());
    let depot = pkg::depot_path().into_iter().next().ok_or_else(no_depot)?;
    fs_err::create_dir_all(depot.join("registries"))?;
    let scratch = tempfile::tempdir_in(&depot)?;
    let clone = scratch.path().join("clone");
    let shown = without_credentials(url);
    let mut git = Command::new("git");
    git.args(["clone", "--depth=1", "--", url]).arg(&clone).env("GIT_TERMINAL_PROMPT", "0");
    let cloned = git.stdin(Stdio::null()).output()?;
    if !cloned.status.success() {
        let reason = without_credentials(String::from_utf8_lossy(&cloned.stderr).trim());
        let advice = "Check its address and its login.";
        return Err(Error::Usage(format!("cannot clone the registry {shown}. {advice}\n{reason}")));
    }
    // Its address may hold a token, and a build can read the depot.
    files::remove_tree(&clone.join(".git"))?;
    let description = load(&clone.join("Registry.toml"), parse_table).unwrap_or_default();
    let name = description.get("name").and_then(|name| name.as_str());
    let name = name.filter(|name| check_name(name).is_ok());
    let name =
        name.ok_or_else(|| Error::Usage(format!("{shown} has no Registry.toml with a name.")))?;
    let place = depot.join("registries").join(name);
    if !place.exists() || place.join(MARK).exists() {
        fs_err::write(clone.join(MARK), "")?;
        files::remove_tree(&place)?;
        files::rename(&clone, &place)?;
    }
    Ok(())
}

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
