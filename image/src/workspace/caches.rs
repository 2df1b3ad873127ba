//! Keeping a workspace's precompile caches true to their sources.
//!
//! Julia judges a cache only by the files that a package included. It misses data that the package
//! read while it loaded, and a new file in a folder. So each package gets a key here, from all of
//! its files, its preferences and the keys of its dependencies. A cache that was made under another
//! key is taken away.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_matrix::Digest;
use jlkiln_matrix::pkg::manifest::Manifest;
use jlkiln_matrix::record::input::BuildInput;
use jlkiln_matrix::record::job::BuildJob;
use jlkiln_matrix::series::Series;
use jlkiln_runner::Result;
use jlkiln_runner::host::eviction::{Entry, evict};
use jlkiln_runner::host::tree;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::{Dependency, Workspace, cache_folder};

/// How many caches of one registry package are kept for the projects that use other versions of it.
const SPARE_CACHES: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Key {
    digest: Digest,
    /// Whether no developed package went into it, so that another project may have the same key.
    is_published: bool,
}

/// What the keys are made from.
struct Inputs {
    manifest: Manifest,
    preferences: Table,
    project: Table,
    see_all_preferences: bool,
    /// The digest of all the files of each developed package.
    developed: BTreeMap<String, Digest>,
}

impl Inputs {
    fn read(workspace: &Workspace, job: &BuildJob) -> Result<Self> {
        let digest = |name: &String| Some((name.clone(), job.input(BuildInput::Source(name))?));
        Ok(Self {
            manifest: workspace.manifest()?,
            preferences: workspace.preferences()?,
            project: workspace.project_file()?,
            see_all_preferences: workspace.rules.caches_see_all_preferences,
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
                Digest::of_json(&(files, &self.project, &self.manifest.entries, &self.preferences))
            }
            None if self.see_all_preferences => {
                Digest::of_json(&(self.manifest.entries.get(name), self.named_preferences()))
            }
            None => Digest::of_json(&(self.manifest.entries.get(name), self.preferences.get(name))),
        };
        let mut key = Key { digest: own, is_published: files.is_none() };
        // This ends the search if the manifest has a cycle.
        known.insert(name, key);
        for dependency in self.manifest.dependencies_of(name) {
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
pub(crate) fn refresh(
    workspace: &Workspace,
    job: &BuildJob,
    dependencies: &[Dependency],
) -> Result<()> {
    let inputs = Inputs::read(workspace, job)?;
    let series = Series::of(&job.julia.version);
    let mut known = BTreeMap::new();
    for package in job.packages.iter().filter(|package| !package.is_stdlib()) {
        let dependency = dependencies.iter().find(|dependency| dependency.uuid == package.uuid);
        let script = dependency.and_then(|dependency| dependency.build_script(&workspace.bundle()));
        let mut key = inputs.key(&package.name, &mut known);
        // Such a cache belongs with what the script made, of which there is only one copy.
        key.is_published &= script.is_none();
        let folder_in = |depot: PathBuf| cache_folder(&depot, series, &package.name);
        let cache = Cache {
            folder: folder_in(workspace.cache_depot()),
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

/// The key of each package in the workspace `folder` that has a cache with nothing of the user's.
pub(super) fn published_keys(folder: &Path) -> BTreeSet<Digest> {
    let series_folders: Vec<PathBuf> = tree::entries(&folder.join("depot/compiled")).collect();
    let key = |stamp: PathBuf| {
        let key: Key = serde_json::from_slice(&fs::read(&stamp).ok()?).ok()?;
        let name = stamp.file_name()?;
        let has_cache = series_folders.iter().any(|it| tree::size(&it.join(name)) > 0);
        (key.is_published && has_cache).then_some(key.digest)
    };
    tree::entries(&folder.join("cache-keys")).filter_map(key).collect()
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
        let spares = tree::entries(&self.spares).map(|spare| Entry::new(spare.clone(), &spare, 1));
        evict(spares, SPARE_CACHES, |spare| files::remove_tree(spare).is_ok());
        Ok(files::replace(&self.stamp, &serde_json::to_vec(&key).expect("plain data"))?)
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

#[cfg(test)]
mod tests {
    use super::*;

    /// `Own` is developed, and depends on `Top`, which depends on `Base`. `Other` stands apart.
    fn inputs() -> Inputs {
        let manifest = "[[Own]]\nuuid = 'o'\ndeps = ['Top']\n[[Top]]\nuuid = 't'\ndeps = ['Base']\n\
                        [[Base]]\nuuid = 'b'\nversion = '1.0.0'\n[[Other]]\nuuid = 'x'";
        Inputs {
            manifest: Manifest::parse(manifest).unwrap(),
            preferences: Table::new(),
            project: "deps.Base = 'b'".parse().unwrap(),
            see_all_preferences: false,
            developed: [("Own".into(), Digest::of("files"))].into(),
        }
    }

    fn key(inputs: &Inputs, name: &str) -> Key {
        inputs.key(name, &mut BTreeMap::new())
    }

    /// The packages whose keys differ after `change`.
    fn changed(see_all_preferences: bool, change: fn(&mut Inputs)) -> Vec<&'static str> {
        let [before, mut after] = [(); 2].map(|()| Inputs { see_all_preferences, ..inputs() });
        change(&mut after);
        let names = ["Base", "Other", "Own", "Top"].into_iter();
        names.filter(|name| key(&before, name) != key(&after, name)).collect()
    }

    #[test]
    fn a_change_reaches_the_packages_that_could_have_read_it() {
        let edit = |inputs: &mut Inputs| _ = inputs.developed.insert("Own".into(), Digest::of(""));
        assert_eq!(changed(false, edit), ["Own"]);
        let update =
            |inputs: &mut Inputs| inputs.manifest.entries["Base"][0]["version"] = "2".into();
        assert_eq!(changed(false, update), ["Base", "Own", "Top"]);
        let prefer = |inputs: &mut Inputs| inputs.preferences = "Base.fast = true".parse().unwrap();
        assert_eq!(changed(false, prefer), ["Base", "Own", "Top"]);
        assert_eq!(changed(true, prefer), ["Base", "Other", "Own", "Top"]);
    }

    #[test]
    fn only_a_cache_with_nothing_of_the_users_is_kept_for_other_projects() {
        let mut inputs = inputs();
        assert!(key(&inputs, "Top").is_published && !key(&inputs, "Own").is_published);
        inputs.developed.insert("Base".into(), Digest::of("files"));
        assert!(!key(&inputs, "Top").is_published);
    }

    #[test]
    fn a_cache_comes_back_with_its_key_unless_it_was_of_the_users_code() {
        let folder = tempfile::tempdir().unwrap();
        let [live, spares, stamp] = ["live", "spares", "stamp"].map(|it| folder.path().join(it));
        let cache = Cache { folder: live.clone(), spares, stamp };
        let keys = [true, false]
            .map(|is_published| Key { digest: Digest::of_json(&is_published), is_published });
        for key in keys {
            cache.switch_to(key).unwrap();
            assert!(!live.exists());
            files::replace(&live.join("a.ji"), b"").unwrap();
        }
        let has_cache = keys.map(|key| {
            cache.switch_to(key).unwrap();
            live.join("a.ji").exists()
        });
        assert_eq!(has_cache, [true, false]);
    }
}
