//! Julia's `Project.toml` and `Manifest.toml`, as far as jlkiln reads them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::ConfigError;
use crate::version::Version;

fn parse<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, ConfigError> {
    toml::from_str(text).map_err(|error| ConfigError::from_toml(text, &error))
}

/// Any TOML file, such as `LocalPreferences.toml`.
pub fn parse_table(text: &str) -> Result<toml::Table, ConfigError> {
    parse(text)
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Project {
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub version: Option<String>,
    /// A manifest other than the usual one.
    pub manifest: Option<String>,
    pub deps: BTreeMap<String, String>,
    pub weakdeps: BTreeMap<String, String>,
    pub extras: BTreeMap<String, String>,
    pub compat: BTreeMap<String, String>,
    pub sources: BTreeMap<String, Source>,
    pub preferences: toml::Table,
    pub workspace: Workspace,
}

impl Project {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let mut project: Self = parse(text)?;
        // A package that is in both lists is a weak dependency. It is in `[deps]` only for Julias
        // without extensions.
        project.deps.retain(|name, _| !project.weakdeps.contains_key(name));
        Ok(project)
    }
}

/// An entry of `[sources]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub path: Option<String>,
    pub url: Option<String>,
    pub rev: Option<String>,
    pub subdir: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Workspace {
    pub projects: Vec<String>,
}

/// A package as a manifest pins it. One with neither `path` nor `tree` is a standard library.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Package {
    #[serde(default)]
    pub name: String,
    pub uuid: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    #[serde(default, rename = "git-tree-sha1", skip_serializing_if = "Option::is_none")]
    pub tree: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

impl Package {
    pub fn stdlib(name: &str, uuid: &str) -> Self {
        Self { name: name.into(), uuid: uuid.into(), version: None, tree: None, path: None }
    }

    pub fn is_stdlib(&self) -> bool {
        self.tree.is_none() && self.path.is_none()
    }

    /// The version, or else whatever tells this package from another copy of it.
    pub fn label(&self) -> String {
        self.version
            .as_ref()
            .map(Version::to_string)
            .or_else(|| self.tree.clone())
            .unwrap_or_else(|| "-".into())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    pub julia_version: Option<Version>,
    pub packages: Vec<Package>,
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        type Entries = BTreeMap<String, Vec<Package>>;
        #[derive(Deserialize)]
        struct Format2 {
            julia_version: Option<String>,
            #[serde(default)]
            deps: Entries,
        }
        let (julia_version, entries) = if text.contains("manifest_format") {
            let file: Format2 = parse(text)?;
            (file.julia_version.and_then(|version| version.parse().ok()), file.deps)
        } else {
            (None, parse(text)?)
        };
        let named = |(name, list): (String, Vec<Package>)| {
            list.into_iter().map(move |p| Package { name: name.clone(), ..p })
        };
        Ok(Self { julia_version, packages: entries.into_iter().flat_map(named).collect() })
    }

    pub fn get(&self, name: &str) -> Option<&Package> {
        self.packages.iter().find(|package| package.name == name)
    }
}

/// One line for each package that is not the same in `old` and `new`.
pub fn differences(old: &[Package], new: &[Package]) -> Vec<String> {
    fn by_name(list: &[Package]) -> BTreeMap<(&str, &str), &Package> {
        list.iter()
            .filter(|p| !p.is_stdlib())
            .map(|p| ((p.name.as_str(), p.uuid.as_str()), p))
            .collect()
    }
    let mut old = by_name(old);
    let new = by_name(new);
    let mut lines = Vec::new();
    for (key, now) in new {
        match old.remove(&key) {
            None => lines.push(format!("{} {} added", now.name, now.label())),
            Some(was) if was.label() != now.label() => {
                lines.push(format!("{} {} → {}", now.name, was.label(), now.label()))
            }
            Some(was) if was.tree != now.tree => {
                lines.push(format!("{} {} has other sources", now.name, now.label()))
            }
            Some(_) => {}
        }
    }
    lines.extend(old.values().map(|was| format!("{} {} removed", was.name, was.label())));
    lines
}
