//! Julia's `Manifest.toml`, in either of its formats.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::project::parse;
use crate::config::ConfigError;
use crate::version::Version;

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
    /// One that no manifest pins, such as a standard library.
    pub fn named(name: &str, uuid: &str) -> Self {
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
    /// For each name, the list of the packages that have it, with every key that Pkg wrote.
    pub entries: Table,
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        #[derive(Deserialize)]
        struct Format2<Entries> {
            julia_version: Option<String>,
            #[serde(default)]
            deps: Entries,
        }
        fn read<Entries: Default + serde::de::DeserializeOwned>(
            text: &str,
        ) -> Result<Format2<Entries>, ConfigError> {
            match text.contains("manifest_format") {
                true => parse(text),
                false => Ok(Format2 { julia_version: None, deps: parse(text)? }),
            }
        }
        let file: Format2<BTreeMap<String, Vec<Package>>> = read(text)?;
        let named = |(name, list): (String, Vec<Package>)| {
            list.into_iter().map(move |package| Package { name: name.clone(), ..package })
        };
        Ok(Self {
            julia_version: file.julia_version.and_then(|version| version.parse().ok()),
            packages: file.deps.into_iter().flat_map(named).collect(),
            entries: read(text)?.deps,
        })
    }

    pub fn get(&self, name: &str) -> Option<&Package> {
        self.packages.iter().find(|package| package.name == name)
    }

    /// The names that the package `name` depends on. Pkg lists them, or gives each its UUID.
    pub fn dependencies_of(&self, name: &str) -> Vec<&str> {
        let namesakes = self.entries.get(name).and_then(Value::as_array).into_iter().flatten();
        let mut names = Vec::new();
        for list in namesakes.filter_map(|entry| entry.get("deps")) {
            names.extend(list.as_array().into_iter().flatten().filter_map(Value::as_str));
            names.extend(list.as_table().into_iter().flat_map(Table::keys).map(String::as_str));
        }
        names
    }

    /// `names` and all that they depend on. Each comes after its own dependencies.
    pub fn closure<'a>(&'a self, names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
        let mut seen = BTreeSet::new();
        let mut order = Vec::new();
        for name in names {
            self.visit(name, &mut seen, &mut order);
        }
        order
    }

    fn visit<'a>(&'a self, name: &'a str, seen: &mut BTreeSet<&'a str>, order: &mut Vec<&'a str>) {
        if seen.insert(name) {
            for dependency in self.dependencies_of(name) {
                self.visit(dependency, seen, order);
            }
            order.push(name);
        }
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

#[cfg(test)]
#[test]
fn both_formats_give_each_package_after_its_dependencies() {
    let old =
        "[[A]]\nuuid = 'a'\ndeps = ['B', 'C']\n[[B]]\nuuid = 'b'\ndeps = { C = 'c', A = 'a' }";
    let new = format!("manifest_format = '2.0'\n{}", old.replace("[[", "[[deps."));
    for text in [old, &new] {
        assert_eq!(Manifest::parse(text).unwrap().closure(["A"]), ["C", "B", "A"]);
    }
}
