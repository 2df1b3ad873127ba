//! The environment that a build activates. It depends on the user's project, and has the same layout on
//! every machine: itself under `project/`, and each developed package under `dev/NAME`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files::RealPath;
use jlkiln_matrix::Digest;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::project::{Manifest, Source, parse_table};
use jlkiln_matrix::version::{Toolkit, Version};
use serde::Serialize;
use toml::{Table, Value};

use super::{Folder, Project, check_package_name, first_file, load};
use crate::{Error, Result};

/// The JLLs whose `version` preference chooses the toolkit. CUDA.jl 6.3 and later read the second too.
const TOOLKIT_JLLS: [(&str, &str); 2] = [
    ("CUDA_Runtime_jll", "76a88914-d11a-5bdc-97e0-2f5a05c973a2"),
    ("CUDA_Compiler_jll", "d1e2174e-dfdc-576e-b43e-73b79eb1aca8"),
];

/// With its UUID, and the versions that are used unless the project has a bound of its own.
const PACKAGE_COMPILER: [&str; 3] = ["PackageCompiler", "9b87118b-4619-50d2-8e1e-99f35a4d4d9d", "2.2"];

pub(crate) struct Preferences {
    pub honoured: Table,
    /// The packages whose preferences Julia drops, because the project does not name them.
    pub ignored: Vec<String>,
}

impl Preferences {
    pub fn of(folder: &Folder) -> Result<Self> {
        let mut all = folder.toml.preferences.clone();
        if let Some(file) = first_file(&folder.path, &["JuliaLocalPreferences.toml", "LocalPreferences.toml"]) {
            merge(&mut all, load(&file, parse_table)?);
        }
        let toml = &folder.toml;
        let is_named = |name: &String| {
            toml.name.as_ref() == Some(name)
                || [&toml.deps, &toml.extras, &toml.weakdeps].iter().any(|list| list.contains_key(name))
        };
        let (honoured, ignored): (Table, Table) = all.into_iter().partition(|(name, _)| is_named(name));
        Ok(Self { honoured, ignored: ignored.into_iter().map(|(name, _)| name).collect() })
    }
}

fn merge(base: &mut Table, over: Table) {
    for key in over.get("__clear__").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str) {
        base.remove(key);
    }
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(over)) => merge(inner, over),
            (_, value) => _ = base.insert(key, value),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Repository {
    pub name: String,
    pub url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rev: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subdir: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Environment {
    /// The packages that come from a folder, the project among them if it is one.
    pub developed: BTreeMap<String, Folder>,
    repositories: BTreeMap<String, Repository>,
    /// The entries of the user's own manifest, by name.
    user_entries: Table,
    project: Table,
    pub preferences: Table,
    /// What resolving depends on, by a name that says what drifted.
    pub inputs: BTreeMap<String, String>,
}

impl Environment {
    pub fn new(project: &Project, julia: &Version, cuda: Option<Toolkit>, backend: Backend) -> Result<Self> {
        let mut own = project.folder.clone();
        // As a dependency, it is pinned and downloaded like any other. It is never loaded into the image, so never shipped.
        if backend == Backend::PackageCompiler {
            let [name, uuid, versions] = PACKAGE_COMPILER.map(String::from);
            own.toml.compat.entry(name.clone()).or_insert(versions);
            own.toml.deps.insert(name, uuid);
        }
        let own = &own;
        let mut environment = Self {
            developed: BTreeMap::new(),
            repositories: BTreeMap::new(),
            user_entries: Table::new(),
            project: Table::new(),
            preferences: Preferences::of(own)?.honoured,
            inputs: BTreeMap::new(),
        };
        let mut deps = own.toml.deps.clone();
        if let Some((name, uuid)) = own.toml.name.clone().zip(own.toml.uuid.clone()) {
            environment.developed.insert(name.clone(), project.folder.clone());
            deps.insert(name, uuid);
        }
        environment.follow_sources(own)?;
        if let Some(file) = own.manifest_file(Some(julia)) {
            environment.follow_manifest(&file)?;
        }
        let mut extras: BTreeMap<String, String> =
            own.toml.extras.clone().into_iter().chain(own.toml.weakdeps.clone()).collect();
        for (cuda, (name, uuid)) in cuda.iter().flat_map(|cuda| TOOLKIT_JLLS.map(|jll| (cuda, jll))) {
            extras.insert(name.into(), uuid.into());
            let pin = Table::from_iter([("version".into(), cuda.to_string().into()), ("local".into(), "false".into())]);
            merge(&mut environment.preferences, Table::from_iter([(name.into(), pin.into())]));
        }
        extras.retain(|name, _| environment.preferences.contains_key(name) && !deps.contains_key(name));
        let mut compat = own.toml.compat.clone();
        compat.retain(|name, _| name == "julia" || deps.contains_key(name));
        environment.note_inputs(&deps, &compat)?;
        environment.project = Table::from_iter(
            [("deps", deps), ("compat", compat), ("extras", extras)].map(|(k, v)| (k.into(), v.into())),
        );
        Ok(environment)
    }

    /// Takes in the `[sources]` of `folder`, and of the packages that they lead to. The nearest one wins.
    fn follow_sources(&mut self, folder: &Folder) -> Result<()> {
        let mut added = Vec::new();
        for (name, source) in folder.toml.sources.iter().filter(|(name, _)| folder.toml.deps.contains_key(*name)) {
            match source {
                _ if self.developed.contains_key(name) || self.repositories.contains_key(name) => {}
                Source { path: Some(path), .. } => added.push(self.develop(name, &folder.file, path)?),
                Source { url: Some(url), rev, subdir, .. } => {
                    let url = absolute_url(&folder.path, url);
                    self.repositories.insert(
                        name.clone(),
                        Repository { name: name.clone(), url, rev: rev.clone(), subdir: subdir.clone() },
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
        let found = Folder::find(&path)?
            .filter(|folder| folder.toml.name.as_deref() == Some(name) && folder.toml.uuid.is_some());
        let folder = found.ok_or_else(|| {
            let (file, path) = (named_in.display(), path.display());
            Error::Usage(format!("{file} expects the package {name} at {path}, and it is not there. Correct the path."))
        })?;
        self.developed.insert(name.into(), folder.clone());
        Ok(folder)
    }

    fn follow_manifest(&mut self, file: &Path) -> Result<()> {
        self.user_entries = entries(load(file, parse_table)?);
        for package in load(file, Manifest::parse)?.packages {
            let is_free = !self.developed.contains_key(&package.name) && !self.repositories.contains_key(&package.name);
            if let Some(path) = package.path.as_ref().filter(|_| is_free) {
                let folder = self.develop(&package.name, file, path)?;
                self.follow_sources(&folder)?;
            } else if let Some(tree) = &package.tree {
                self.inputs.insert(
                    format!("{} in the project's manifest", package.name),
                    format!("{} {tree}", package.label()),
                );
            }
        }
        for url in self.user_entries.iter_mut().filter_map(|(_, list)| list.get_mut(0)?.get_mut("repo-url")) {
            *url = absolute_url(&file.with_file_name(""), url.as_str().unwrap_or_default()).into();
        }
        Ok(())
    }

    fn note_inputs(&mut self, deps: &BTreeMap<String, String>, compat: &BTreeMap<String, String>) -> Result<()> {
        self.inputs.extend(deps.iter().map(|(name, uuid)| (format!("the dependency {name}"), uuid.clone())));
        self.inputs.extend(compat.iter().map(|(name, bound)| (format!("the compat bound of {name}"), bound.clone())));
        self.inputs.extend(
            self.repositories
                .iter()
                .map(|(name, source)| (format!("the source of {name}"), Digest::of_json(source).short())),
        );
        for (name, folder) in &self.developed {
            let mut table = load(&folder.file, parse_table)?;
            table.retain(|key, _| ["uuid", "version", "deps", "weakdeps", "extensions", "compat"].contains(&key));
            self.inputs.insert(format!("the Project.toml of {name}"), Digest::of(table.to_string()).short());
        }
        Ok(())
    }

    /// The manifest to start resolving from, and the repositories that it does not pin yet.
    /// `earlier` is the lock's manifest, whose pins are kept where the user has none.
    pub fn seed(&self, earlier: Option<&str>) -> (String, Vec<&Repository>) {
        let mut seed = earlier.and_then(|text| parse_table(text).ok()).map(entries).unwrap_or_default();
        let tracks_source = |name: &str, list: &Value| {
            let repository = self.repositories.get(name);
            let field = |key: &str| list.get(0).and_then(|entry| entry.get(key)).and_then(Value::as_str);
            repository.map_or(field("repo-url").is_none(), |wanted| {
                field("repo-url") == Some(&wanted.url)
                    && field("repo-subdir") == wanted.subdir.as_deref()
                    && wanted.rev.as_ref().is_none_or(|rev| field("repo-rev") == Some(rev))
            })
        };
        seed.retain(|name, list| tracks_source(name, list));
        seed.extend(
            self.user_entries
                .clone()
                .into_iter()
                .filter(|(name, list)| !self.repositories.contains_key(name) || tracks_source(name, list)),
        );
        seed.retain(|_, list| list.get(0).is_some_and(|entry| entry.get("path").is_none()));
        for (name, folder) in &self.developed {
            let fields = [
                ("uuid", folder.toml.uuid.clone()),
                ("version", folder.toml.version.clone()),
                ("path", Some(format!("../dev/{name}"))),
            ];
            let mut entry: Table =
                fields.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))).collect();
            entry.insert("deps".into(), folder.toml.deps.clone().into());
            seed.insert(name.clone(), vec![entry].into());
        }
        // Pkg drops the entries that no list of dependencies leads to, and rejects a list that leads nowhere.
        let listed: BTreeSet<String> = seed.keys().chain(self.repositories.keys()).cloned().collect();
        for entry in seed.iter_mut().filter_map(|(_, list)| list.get_mut(0)?.as_table_mut()) {
            entry.retain(|key, _| key != "weakdeps" && key != "extensions");
            match entry.get_mut("deps") {
                Some(Value::Array(names)) => {
                    names.retain(|name| name.as_str().is_some_and(|name| listed.contains(name)))
                }
                Some(Value::Table(names)) => names.retain(|name, _| listed.contains(name)),
                _ => {}
            }
        }
        let unpinned = self.repositories.values().filter(|repository| !seed.contains_key(&repository.name)).collect();
        (
            Table::from_iter([("manifest_format".into(), "2.0".into()), ("deps".into(), seed.into())]).to_string(),
            unpinned,
        )
    }

    /// The files under `project/`.
    pub fn files(&self, manifest: &str) -> Listing {
        let texts = [
            ("Project", self.project.to_string()),
            ("Manifest", manifest.into()),
            ("LocalPreferences", self.preferences.to_string()),
        ];
        texts.into_iter().map(|(name, text)| (format!("project/{name}.toml"), Content::Bytes(text.into()))).collect()
    }
}

/// The package entries of a manifest in either format.
pub(crate) fn entries(mut manifest: Table) -> Table {
    match manifest.remove("deps") {
        Some(Value::Table(entries)) => entries,
        _ if manifest.contains_key("manifest_format") => Table::new(),
        _ => manifest,
    }
}

/// A repository may be a folder, named relative to the file that names it.
fn absolute_url(base: &Path, url: &str) -> String {
    base.join(url).real_path().map_or_else(|_| url.into(), |path| path.to_string_lossy().into())
}
