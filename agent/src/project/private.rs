//! Packages from repositories that not everyone may read.
//!
//! The machine that has the project clones such a package, and a build gets its files along with the
//! sources. They are published only if the config says so.

use std::collections::BTreeMap;
use std::path::Path;

use jlkiln_dist::files::{self, with_slashes};
use jlkiln_dist::store::network;
use jlkiln_image::protocol::pkg::{CloneTree, PinnedTree, ask};
use jlkiln_matrix::pkg::manifest::Manifest;
use jlkiln_matrix::text::urls::without_credentials;
use jlkiln_runner::host::tree;
use jlkiln_runner::pkg::{self, PkgCall};
use jlkiln_runner::process::{JobLog, split_failure};
use jlkiln_runner::{Context, Error, Result, toolchain};

use super::lock::{Locked, Resolved};
use super::registries::OwnRegistries;
use super::{Folder, Project};

pub(crate) struct PrivatePackage {
    pub name: String,
    pub clone: Folder,
    /// Where a bundle has it.
    pub place: String,
}

/// The private packages of a project, by their trees.
#[derive(Default)]
pub struct PrivatePackages(BTreeMap<String, PrivatePackage>);

impl PrivatePackages {
    /// Finds them, and clones those that this machine does not have yet.
    pub fn of(context: &Context, locked: &Locked) -> Result<Self> {
        let registries = OwnRegistries::read();
        let mut verdicts = BTreeMap::new();
        let mut packages = BTreeMap::new();
        for resolved in locked.all_resolved() {
            for package in pinned_trees(resolved, &registries) {
                let depot = context.home.depot().join("private").join(&package.tree);
                let verdict = verdicts.entry(package.url.clone());
                if *verdict.or_insert_with(|| is_private(&package.url, depot.exists())) {
                    if !depot.exists() {
                        clone(context, resolved, &package, &depot)?;
                    }
                    packages.insert(package.tree, find_clone(package.name, &depot)?);
                }
            }
        }
        Ok(Self(packages))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &PrivatePackage> {
        self.0.values()
    }

    pub(crate) fn listed_in(&self, manifest: &Manifest) -> Vec<&PrivatePackage> {
        manifest.packages.iter().filter_map(|package| self.0.get(package.tree.as_ref()?)).collect()
    }

    /// Fails unless the config of `project` lets each of them be published.
    pub fn require_consent(&self, project: &Project) -> Result<()> {
        let allowed = &project.config.files.private_packages;
        let mut names: Vec<&str> = self.all().map(|package| package.name.as_str()).collect();
        names.retain(|name| !allowed.iter().any(|allowed| allowed == name));
        names.sort();
        names.dedup();
        if names.is_empty() {
            return Ok(());
        }
        Err(Error::Usage(format!(
            "the repository of {} is private, and its code would be published with the images. \
             If whoever reads the store may have it, put `private_packages = {names:?}` under \
             `[files]`. `jlkiln files` lists what would go out.",
            names.join(" and ")
        )))
    }
}

/// The packages of `resolved` that Pkg clones.
fn pinned_trees(resolved: &Resolved, registries: &OwnRegistries) -> Vec<PinnedTree> {
    let manifest = resolved.manifest.as_deref().unwrap_or_default();
    let mut trees = resolved.environment.pinned_trees(manifest);
    for package in Manifest::parse(manifest).iter().flat_map(|manifest| &manifest.packages) {
        if trees.iter().all(|cloned| cloned.uuid != package.uuid) {
            trees.extend(registries.tree(package));
        }
    }
    trees
}

/// Whether cloning `url` takes credentials: its own, an SSH key, or those of git's helper. Where
/// the server cannot be asked, it counts as it did before.
fn is_private(url: &str, was_private: bool) -> bool {
    let is_web = url.starts_with("https://") || url.starts_with("http://");
    if !is_web {
        return !url.starts_with("git://")
            && !url.starts_with("file://")
            && !Path::new(url).is_absolute();
    }
    if without_credentials(url) != url {
        return true;
    }
    let is_offline = std::env::var("JULIA_PKG_OFFLINE").is_ok_and(|value| value == "true");
    let references = format!("{}/info/refs?service=git-upload-pack", url.trim_end_matches('/'));
    let answer = if is_offline { None } else { network::needs_login(&references) };
    answer.unwrap_or(was_private)
}

/// The one package that `depot` holds.
fn find_clone(name: String, depot: &Path) -> Result<PrivatePackage> {
    let path = tree::entries(&depot.join("packages").join(&name)).next().unwrap_or_default();
    let clone = Folder::find(&path)?.ok_or_else(|| {
        Error::Infrastructure(format!(
            "the clone of {name} is damaged. Delete {}.",
            depot.display()
        ))
    })?;
    let place = with_slashes(&Path::new("depot").join(pkg::place_of_package(&path)));
    Ok(PrivatePackage { name, clone, place })
}

/// Makes `depot`, with `package` in it and nothing else.
fn clone(context: &Context, resolved: &Resolved, package: &PinnedTree, depot: &Path) -> Result<()> {
    let scratch = context.home.scratch()?;
    let folder = scratch.join("clone");
    files::replace(&folder.join("Project.toml"), b"")?;
    let call = PkgCall {
        toolchain: &toolchain::same_version_here(context, &resolved.julia)?,
        project: &folder,
        scratch: &folder,
        shipped_depot: None,
    };
    let (cloned, reason) =
        match split_failure(ask(context, &JobLog::default(), &call, &CloneTree { package }))? {
            Ok(cloned) => (cloned, String::new()),
            Err(failure) => (None, failure.findings[0].message.clone()),
        };
    let cloned = cloned.ok_or_else(|| {
        Error::Usage(format!(
            "{} cannot be cloned from {}. {reason} Check the credentials in its URL.",
            package.name,
            without_credentials(&package.url)
        ))
    })?;
    let draft = depot.with_extension(files::random_id());
    let placed = files::fill_then_rename(&draft, depot, |draft| {
        tree::replace(&cloned, &draft.join(pkg::place_of_package(&cloned)))
    });
    // Another run may have been quicker.
    Ok(if depot.exists() { Ok(()) } else { placed }?)
}
