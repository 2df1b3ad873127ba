//! Julia's `Project.toml`, as far as jlkiln reads it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::ConfigError;

pub(super) fn parse<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, ConfigError> {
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
