//! The environment that a build activates. It depends on the user's project, and has the same
//! layout on every machine: itself under `project/`, and each developed package under `dev/NAME`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files::RealPath;
use jlkiln_image::protocol::pkg::{GitSource, PinnedTree};
use jlkiln_matrix::Digest;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::pkg::manifest::{Manifest, Package};
use jlkiln_matrix::pkg::project::{Source, parse_table};
use jlkiln_matrix::record::input::ResolverInput;
use jlkiln_matrix::version::{Toolkit, Version};
use jlkiln_runner::{Error, Result};
use toml::{Table, Value};

use super::credentials::Credentials;
use super::preferences::{Preferences, merge};
use super::{Folder, Project, check_package_name, load};

/// The JLLs whose `version` preference chooses the toolkit. CUDA.jl 6.3 and later read the second
/// too.
const TOOLKIT_JLLS: [(&str, &str); 2] = [
    ("CUDA_Runtime_jll", "76a88914-d11a-5bdc-97e0-2f5a05c973a2"),
    ("CUDA_Compiler_jll", "d1e2174e-dfdc-576e-b43e-73b79eb1aca8"),
];

/// With its UUID, and the versions that are used unless the project has a bound of its own.
const PACKAGE_COMPILER: [&str; 3] =
    ["PackageCompiler", "9b87118b-4619-50d2-8e1e-99f35a4d4d9d", "2.2"];

#[derive(Clone, Debug)]
pub(crate) struct Environment {
    /// The packages that come from a folder, the project among them if it is one.
    pub developed: BTreeMap<String, Folder>,
    repositories: BTreeMap<String, GitSource>,
    /// Every URL here is without its credentials. These have them.
    credentials: Credentials,
    /// The entries of the user's own manifest, by name.
    user_entries: Table,
    project: Table,
    pub preferences: Table,
    /// What resolving depends on, by the key of its [`ResolverInput`].
    pub inputs: BTreeMap<String, String>,
}

impl Environment {
    pub fn new(
        project: &Project,
        julia: &Version,
        cuda: Option<Toolkit>,
        backend: Backend,
    ) -> Result<Self> {
        let mut own = project.folder.clone();
        // As a dependency, it is pinned and downloaded like any other. It is never loaded into the
        // image, so never shipped.
        if backend == Backend::PackageCompiler {
            let [name, uuid, versions] = PACKAGE_COMPILER.map(String::from);
            own.toml.compat.entry(name.clone()).or_insert(versions);
            own.toml.deps.insert(name, uuid);
        }
        for artifact in &project.config.artifacts {
            own.toml.deps.extend(project.weak_dependencies_of(artifact, cuda));
        }
        let own = &own;
        let mut environment = Self {
            developed: BTreeMap::new(),
            repositories: BTreeMap::new(),
            credentials: Credentials::default(),
            user_entries: Table::new(),
            project: Table::new(),
            preferences: Preferences::of(project)?.honoured,
            inputs: BTreeMap::new(),
        };
        let mut deps = own.toml.deps.clone();
        if let (Some(name), Some(uuid)) = (own.toml.name.clone(), own.toml.uuid.clone()) {
            environment.developed.insert(name.clone(), project.folder.clone());
            deps.insert(name, uuid);
        }
        environment.follow_sources(own)?;
        if let Some(file) = own.manifest_file(Some(julia)) {
            environment.follow_manifest(&file)?;
        }
        let mut extras: BTreeMap<String, String> =
            own.toml.extras.clone().into_iter().chain(own.toml.weakdeps.clone()).collect();
        if let Some(cuda) = cuda {
            for (name, uuid) in TOOLKIT_JLLS {
                refuse_local_toolkit(&environment.preferences, name, cuda)?;
                extras.insert(name.into(), uuid.into());
                merge(&mut environment.preferences, toolkit_preference(name, cuda));
            }
        }
        extras.retain(|name, _| {
            environment.preferences.contains_key(name) && !deps.contains_key(name)
        });
        let mut compat = own.toml.compat.clone();
        compat.retain(|name, _| name == "julia" || deps.contains_key(name));
        environment.note_inputs(&deps, &compat)?;
        for (key, table) in [("deps", deps), ("compat", compat), ("extras", extras)] {
            environment.project.insert(key.into(), table.into());
        }
        Ok(environment)
    }

    /// Takes in the `[sources]` of `folder`, and of the packages that they lead to. The nearest one
    /// wins.
    fn follow_sources(&mut self, folder: &Folder) -> Result<()> {
        let mut added = Vec::new();
        for (name, source) in
            folder.toml.sources.iter().filter(|(name, _)| folder.toml.deps.contains_key(*name))
        {
            match source {
                _ if self.developed.contains_key(name) || self.repositories.contains_key(name) => {}
                Source { path: Some(path), .. } => {
                    added.push(self.develop(name, &folder.file, path)?)
                }
                Source { url: Some(url), rev, subdir, .. } => {
                    let url = self.credentials.take_from(&absolute_url(&folder.path, url));
                    self.repositories.insert(
                        name.clone(),
                        GitSource {
                            name: name.clone(),
                            url,
                            rev: rev.clone(),
                            subdir: subdir.clone(),
                        },
                    );
                }
                _ => {}
            }
        }
        added.iter().try_for_each(|folder| self.follow_sources(folder))
    }

    /// `path` is relative to the file that names it.
    fn develop(&mut self, name: &str, named_in: &Path, path: &str) -> Result<Folder> {
        check_package_name(name, named_in)?;
        let path = named_in.with_file_name("").join(path.replace('\\', "/"));
        let found = Folder::find(&path)?.filter(|folder| {
            folder.toml.name.as_deref() == Some(name) && folder.toml.uuid.is_some()
        });
        let folder = found.ok_or_else(|| {
            Error::Usage(format!(
                "{} expects the package {name} at {}, and it is not there. Correct the path.",
                named_in.display(),
                path.display()
            ))
        })?;
        self.developed.insert(name.into(), folder.clone());
        Ok(folder)
    }

    fn follow_manifest(&mut self, file: &Path) -> Result<()> {
        let manifest = load(file, Manifest::parse)?;
        self.user_entries = manifest.entries;
        for package in manifest.packages {
            let is_free = !self.developed.contains_key(&package.name)
                && !self.repositories.contains_key(&package.name);
            if is_free && let Some(path) = &package.path {
                let folder = self.develop(&package.name, file, path)?;
                self.follow_sources(&folder)?;
            } else if let Some(tree) = &package.tree {
                let key = ResolverInput::ManifestEntry(&package.name).key();
                self.inputs.insert(key, format!("{} {tree}", package.label()));
            }
        }
        for url in self
            .user_entries
            .iter_mut()
            .filter_map(|(_, list)| list.get_mut(0)?.get_mut("repo-url"))
        {
            let whole = absolute_url(&file.with_file_name(""), url.as_str().unwrap_or_default());
            *url = self.credentials.take_from(&whole).into();
        }
        Ok(())
    }

    fn note_inputs(
        &mut self,
        deps: &BTreeMap<String, String>,
        compat: &BTreeMap<String, String>,
    ) -> Result<()> {
        for (name, uuid) in deps {
            self.inputs.insert(ResolverInput::Dependency(name).key(), uuid.clone());
        }
        for (name, bound) in compat {
            self.inputs.insert(ResolverInput::Compat(name).key(), bound.clone());
        }
        for (name, repository) in &self.repositories {
            let digest = Digest::of_json(repository);
            self.inputs.insert(ResolverInput::Repository(name).key(), digest.short());
        }
        for (name, folder) in &self.developed {
            let mut table = load(&folder.file, parse_table)?;
            table.retain(|key, _| {
                ["uuid", "version", "deps", "weakdeps", "extensions", "compat"].contains(&key)
            });
            self.inputs.insert(
                ResolverInput::ProjectFile(name).key(),
                Digest::of(table.to_string()).short(),
            );
        }
        Ok(())
    }

    /// `repository` as Pkg needs it for cloning.
    fn with_credentials(&self, repository: &GitSource) -> GitSource {
        GitSource { url: self.credentials.restore(&repository.url).into(), ..repository.clone() }
    }

    /// Version 0.1.0 had a URL's credentials in the digest of its source. This replaces such
    /// digests in a lock's `inputs`, since the source is the same.
    pub fn upgrade_inputs(&self, inputs: &mut BTreeMap<String, String>) {
        for (name, repository) in &self.repositories {
            let key = ResolverInput::Repository(name).key();
            if inputs.get(&key)
                == Some(&Digest::of_json(&self.with_credentials(repository)).short())
            {
                inputs.insert(key, Digest::of_json(repository).short());
            }
        }
    }

    pub fn has_repositories(&self) -> bool {
        let is_cloned = |list: &Value| list.get(0).is_some_and(|it| it.get("repo-url").is_some());
        !self.repositories.is_empty() || self.user_entries.values().any(is_cloned)
    }

    /// The packages of `manifest` that come from a repository.
    pub fn pinned_trees(&self, manifest: &str) -> Vec<PinnedTree> {
        let entries = Manifest::parse(manifest).unwrap_or_default().entries;
        entries
            .iter()
            .filter_map(|(name, list)| self.credentials.tree(name, list.get(0)?))
            .collect()
    }

    /// The manifest to start resolving from, and the repositories that it does not pin yet.
    /// `earlier` is the lock's manifest, whose pins are kept where the user has none.
    pub fn seed(&self, earlier: Option<&str>) -> (String, Vec<GitSource>) {
        let locked = earlier.and_then(|text| Manifest::parse(text).ok());
        let mut seed = locked.unwrap_or_default().entries;
        seed.retain(|name, list| self.has_right_source(name, list));
        for (name, list) in &self.user_entries {
            if !self.repositories.contains_key(name) || self.has_right_source(name, list) {
                seed.insert(name.clone(), list.clone());
            }
        }
        seed.retain(|_, list| list.get(0).is_some_and(|entry| entry.get("path").is_none()));
        for (name, folder) in &self.developed {
            seed.insert(name.clone(), vec![developed_entry(name, folder)].into());
        }
        let listed = seed.keys().chain(self.repositories.keys()).cloned().collect();
        drop_loose_ends(&mut seed, &listed);

        let repositories = self.repositories.values();
        let unpinned = repositories.filter(|it| !seed.contains_key(&it.name));
        let unpinned = unpinned.map(|repository| self.with_credentials(repository)).collect();
        let mut manifest = Table::new();
        manifest.insert("manifest_format".into(), "2.0".into());
        manifest.insert("deps".into(), seed.into());
        (manifest.to_string(), unpinned)
    }

    /// Whether a manifest's entry comes from the repository that `[sources]` names, or from none
    /// if it names none.
    fn has_right_source(&self, name: &str, list: &Value) -> bool {
        let field = |key: &str| list.get(0)?.get(key)?.as_str();
        let Some(wanted) = self.repositories.get(name) else { return field("repo-url").is_none() };
        field("repo-url") == Some(&wanted.url)
            && field("repo-subdir") == wanted.subdir.as_deref()
            && wanted.rev.as_ref().is_none_or(|rev| field("repo-rev") == Some(rev))
    }

    /// A line for each version in the user's own manifest that `resolved` does not keep.
    pub fn moved_pins(&self, resolved: &Manifest) -> Vec<String> {
        let moved = |(name, list): (&String, &Value)| {
            let entry = list.get(0)?;
            entry.get("git-tree-sha1")?;
            let pinned: Version = entry.get("version")?.as_str()?.parse().ok()?;
            let now = resolved.get(name)?.version.as_ref()?;
            (*now != pinned).then(|| format!("{name} {pinned} → {now}"))
        };
        self.user_entries.iter().filter_map(moved).collect()
    }

    /// Julia reads a package's preferences only if the project names it.
    pub fn set_preference(&mut self, package: &Package, key: &str, value: &str) {
        let setting = Table::from_iter([(key.into(), value.into())]);
        merge(&mut self.preferences, Table::from_iter([(package.name.clone(), setting.into())]));
        if self.project["deps"].get(&package.name).is_none() {
            let extra = Table::from_iter([(package.name.clone(), package.uuid.clone().into())]);
            merge(&mut self.project, Table::from_iter([("extras".into(), extra.into())]));
        }
    }

    /// The files under `project/`.
    pub fn files(&self, manifest: &str) -> Listing {
        let texts = [
            ("Project", self.project.to_string()),
            ("Manifest", manifest.into()),
            ("LocalPreferences", self.preferences.to_string()),
        ];
        texts
            .into_iter()
            .map(|(name, text)| (format!("project/{name}.toml"), Content::Bytes(text.into())))
            .collect()
    }
}

/// A cell stands for one toolkit, and an image that took the machine's own would not be of that one.
fn refuse_local_toolkit(preferences: &Table, jll: &str, toolkit: Toolkit) -> Result<()> {
    let local = preferences.get(jll).and_then(|own| own.get("local"));
    if local.is_some_and(|value| value.as_bool() == Some(true) || value.as_str() == Some("true")) {
        return Err(Error::Usage(format!(
            "the project's preferences set `local = true` for {jll}, so each user's own toolkit \
             would take the place of CUDA {toolkit}, which `cuda` under `[matrix]` asks for. \
             Take out that preference, or keep its file out of git if it is only for your machine."
        )));
    }
    Ok(())
}

fn toolkit_preference(jll: &str, toolkit: Toolkit) -> Table {
    let mut pin = Table::new();
    pin.insert("version".into(), toolkit.to_string().into());
    pin.insert("local".into(), "false".into());
    Table::from_iter([(jll.into(), pin.into())])
}

/// The manifest's entry for a package under `dev/`.
fn developed_entry(name: &str, folder: &Folder) -> Table {
    let mut entry = Table::new();
    entry.extend(folder.toml.uuid.clone().map(|uuid| ("uuid".into(), uuid.into())));
    entry.extend(folder.toml.version.clone().map(|version| ("version".into(), version.into())));
    entry.insert("path".into(), format!("../dev/{name}").into());
    entry.insert("deps".into(), folder.toml.deps.clone().into());
    entry
}

/// Pkg drops the entries that no list of dependencies leads to, and rejects a list that leads
/// nowhere.
fn drop_loose_ends(seed: &mut Table, listed: &BTreeSet<String>) {
    for entry in seed.iter_mut().filter_map(|(_, list)| list.get_mut(0)?.as_table_mut()) {
        entry.retain(|key, _| key != "weakdeps" && key != "extensions");
        match entry.get_mut("deps") {
            Some(Value::Array(names)) => {
                names.retain(|name| name.as_str().is_some_and(|name| listed.contains(name)));
            }
            Some(Value::Table(names)) => names.retain(|name, _| listed.contains(name)),
            _ => {}
        }
        // Julia cannot read an empty list.
        entry.retain(|_, value| value.as_array().is_none_or(|list| !list.is_empty()));
    }
}

/// A repository may be a folder, named relative to the file that names it.
fn absolute_url(base: &Path, url: &str) -> String {
    base.join(url).real_path().map_or_else(|_| url.into(), |path| path.to_string_lossy().into())
}
