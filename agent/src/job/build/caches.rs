//! Keeping a workspace's precompile caches true to their sources.
//!
//! Julia judges a cache only by the files that a package included. It misses data that the package
//! read while it loaded, and a new file in a folder. So each package gets a key here, from all of
//! its files, its preferences and the keys of its dependencies. A cache that was made under another
//! key is taken away.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_matrix::Digest;
use jlkiln_matrix::input::BuildInput;
use jlkiln_matrix::job::BuildJob;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::dependencies::Dependency;
use super::workspace::{Workspace, cache_folder};
use crate::Result;
use crate::project::environment::dependencies_of;

/// How many caches of one registry package are kept for the projects that use other versions of it.
const SPARE_CACHES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Key {
    digest: Digest,
    /// Whether no developed package went into it, so that another project may have the same key.
    is_published: bool,
}

/// What the keys are made from.
struct Inputs {
    /// The manifest's entries, by name.
    manifest: Table,
    preferences: Table,
    project: Table,
    /// The bytes of a reproducible cache depend on all that its process could read.
    is_reproducible: bool,
    /// The digest of all the files of each developed package.
    developed: BTreeMap<String, Digest>,
}

impl Inputs {
    fn read(workspace: &Workspace, job: &BuildJob) -> Result<Self> {
        let digest = |name: &String| Some((name.clone(), job.input(BuildInput::Source(name))?));
        Ok(Self {
            manifest: workspace.manifest()?,
            preferences: workspace.preferences()?,
            project: workspace.project()?,
            is_reproducible: workspace.is_reproducible,
            developed: job.code.keys().chain(job.private_code.keys()).filter_map(digest).collect(),
        })
    }

    /// Julia heeds only the preferences of a package that the project names.
    fn named_preferences(&self) -> Vec<(&String, &Value, Option<&Value>)> {
        let uuid = |name| ["deps", "extras"].iter().find_map(|it| self.project.get(*it)?.get(name));
        self.preferences.iter().map(|(name, values)| (name, values, uuid(name))).collect()
    }

    fn key<'a>(&'a self, name: &'a str, known: &mut BTreeMap<&'a str, Key>) -> Key {
        if let Some(key) = known.get(name) {
            return *key;
        }
        let files = self.developed.get(name);
        let own = match files {
            // The user's own code may read anything in the environment.
            Some(files) => {
                Digest::of_json(&(files, &self.project, &self.manifest, &self.preferences))
            }
            None if self.is_reproducible => {
                Digest::of_json(&(self.manifest.get(name), self.named_preferences()))
            }
            None => Digest::of_json(&(self.manifest.get(name), self.preferences.get(name))),
        };
        let mut key = Key { digest: own, is_published: files.is_none() };
        // This ends the search if the manifest has a cycle.
        known.insert(name, key);
        for dependency in dependencies_of(&self.manifest, name) {
            let other = self.key(dependency, known);
            key.digest = Digest::of_json(&(key.digest, other.digest));
            key.is_published &= other.is_published;
        }
        known.insert(name, key);
        key
    }
}

/// Leaves each of the job's packages with the caches that were made under its present key, or with
/// none.
///
/// An extension needs no key: Julia makes its cache again whenever its parent's or a trigger's is
/// new.
pub(super) fn refresh(
    workspace: &Workspace,
    job: &BuildJob,
    dependencies: &[Dependency],
) -> Result<()> {
    let inputs = Inputs::read(workspace, job)?;
    let mut known = BTreeMap::new();
    for package in job.packages.iter().filter(|package| !package.is_stdlib()) {
        let dependency = dependencies.iter().find(|dependency| dependency.uuid == package.uuid);
        let script = dependency.and_then(|dependency| dependency.build_script(&workspace.bundle()));
        let mut key = inputs.key(&package.name, &mut known);
        // Such a cache belongs with what the script made, of which there is only one copy.
        key.is_published &= script.is_none();
        let folder_in = |depot: PathBuf| cache_folder(&depot, &job.julia.version, &package.name);
        let cache = Cache {
            folder: folder_in(workspace.compiled()),
            spares: workspace.path().join("spare-caches").join(&package.name),
            stamp: workspace.cache_keys().join(&package.name),
        };
        if cache.key() != Some(key) {
            // Its build script then runs again.
            workspace.unpin(&workspace.scratch_space(&package.uuid))?;
            files::remove_tree(&folder_in(workspace.side_depot()))?;
            cache.switch_to(key)?;
        }
    }
    Ok(())
}

/// The caches of one package.
struct Cache {
    /// Where Julia looks for them.
    folder: PathBuf,
    /// Those for other keys, each in a folder named by its key.
    spares: PathBuf,
    /// The key of those in `folder`.
    stamp: PathBuf,
}

impl Cache {
    fn key(&self) -> Option<Key> {
        serde_json::from_slice(&fs::read(&self.stamp).ok()?).ok()
    }

    /// The stamp goes first and comes back last, so that a build that is killed leaves no cache
    /// with a wrong one.
    fn switch_to(&self, key: Key) -> Result<()> {
        let old = self.key();
        files::optional(fs::remove_file(&self.stamp))?;
        if let Some(old) = old.filter(|old| old.is_published) {
            move_if_present(&self.folder, &self.spares.join(old.digest.short()))?;
        }
        files::remove_tree(&self.folder)?;
        move_if_present(&self.spares.join(key.digest.short()), &self.folder)?;
        self.drop_old_spares()?;
        Ok(files::replace(&self.stamp, &serde_json::to_vec(&key).expect("plain data"))?)
    }

    fn drop_old_spares(&self) -> Result<()> {
        let mut spares: Vec<_> =
            fs::read_dir(&self.spares).into_iter().flatten().flatten().collect();
        spares.sort_by_key(|spare| spare.metadata().and_then(|folder| folder.modified()).ok());
        for spare in spares.iter().rev().skip(SPARE_CACHES) {
            files::remove_tree(&spare.path())?;
        }
        Ok(())
    }
}

fn move_if_present(source: &Path, target: &Path) -> Result<()> {
    if source.exists() {
        files::remove_tree(target)?;
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        files::rename(source, target)?;
    }
    Ok(())
}
