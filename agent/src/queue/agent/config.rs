//! An agent's config file.

use std::path::{Path, PathBuf};

use jlkiln_dist::store::Store;
use jlkiln_matrix::config::ConfigError;
use jlkiln_runner::{Error, Result};
use serde::Deserialize;

use crate::project;
use crate::queue::{Access, JobType, Repository};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub name: Option<String>,
    server: String,
    credentials: Option<PathBuf>,
    ca: Option<PathBuf>,
    #[serde(default)]
    allow_plaintext: bool,
    pub only: Option<JobType>,
    /// The most jobs at once.
    pub jobs: Option<usize>,
    pub build_memory_gb: Option<u32>,
    pub check_memory_gb: Option<u32>,
    pub cache_gb: Option<u64>,
    pub keep_julias: Option<usize>,
    /// How long a staging store may be away, in seconds.
    pub patience: Option<u64>,
    #[serde(default)]
    pub roots: Vec<PathBuf>,
    #[serde(default, rename = "repository")]
    pub repositories: Vec<AllowedRepository>,
}

/// A repository whose code this machine runs. Its staging store is named here, and never by a job.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AllowedRepository {
    pub name: Repository,
    pub staging: String,
}

impl Config {
    /// Paths in the file are relative to it.
    pub fn load(file: &Path) -> Result<Self> {
        let mut config: Self = project::load(file, |text| {
            toml::from_str(text).map_err(|error| ConfigError::from_toml(text, &error))
        })?;
        if let Some(fault) = config.fault() {
            return Err(Error::in_file(file, format_args!(" {fault}")));
        }
        let folder = std::path::absolute(file)?.with_file_name("");
        for path in config.credentials.iter_mut().chain(&mut config.ca).chain(&mut config.roots) {
            *path = folder.join(&path);
        }
        for AllowedRepository { staging, .. } in &mut config.repositories {
            if !staging.contains("://") {
                *staging = folder.join(&staging).display().to_string();
            }
            Store::open(staging)?;
        }
        Ok(config)
    }

    fn fault(&self) -> Option<&'static str> {
        if self.repositories.is_empty() {
            return Some(
                "it lists no repository, so this agent would take no job. \
                 Add a `[[repository]]` with a `name` and a `staging`.",
            );
        }
        let has_zero = self.jobs == Some(0)
            || self.build_memory_gb == Some(0)
            || self.check_memory_gb == Some(0);
        has_zero.then_some("`jobs`, `build_memory_gb` and `check_memory_gb` must be 1 or more.")
    }

    pub fn secret_files(&self) -> impl Iterator<Item = PathBuf> {
        self.credentials.clone().into_iter()
    }

    pub(super) fn access(&self) -> Result<Access> {
        Ok(Access {
            server: self.server.clone(),
            credentials: self.credentials.as_deref().map(Access::read_credentials).transpose()?,
            ca: self.ca.clone(),
            allow_plaintext: self.allow_plaintext,
        })
    }
}
