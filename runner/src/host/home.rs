//! The folder that holds all local state.

use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::files::{RealPath, Scratch};
use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_matrix::config::BuilderId;

use super::disk;
use crate::{Error, Result};

/// What stands between the folders of a search path.
pub const LIST_SEPARATOR: &str = if cfg!(windows) { ";" } else { ":" };

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

pub fn variable_path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

impl Home {
    /// `JLKILN_HOME`, or else the user's data folder. Nothing is created yet.
    pub fn locate() -> Result<Self> {
        let data_variable = if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_DATA_HOME" };
        let path = variable_path("JLKILN_HOME")
            .or_else(|| Some(variable_path(data_variable)?.join("jlkiln")))
            .or_else(|| Some(std::env::home_dir()?.join(".local/share/jlkiln")))
            .ok_or_else(|| Error::Usage("this user has no home folder. Set JLKILN_HOME.".into()))?;
        if path.to_str().is_none_or(|text| text.contains(LIST_SEPARATOR)) {
            return Err(Error::Usage(format!(
                "{} cannot be used: Julia's search paths cannot hold `{LIST_SEPARATOR}`, \
                 or bytes that are not UTF-8. Set JLKILN_HOME.",
                path.display()
            )));
        }
        Ok(Self(resolved(&std::path::absolute(path)?)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Fails at once, and not in mid-build, if the folder cannot be written.
    pub fn prepare(&self) -> Result<()> {
        fs::create_dir_all(&self.0).and_then(|()| tempfile::tempfile_in(&self.0)).map(drop).map_err(
            |error| {
                let home = self.0.display();
                let advice = "Set JLKILN_HOME to a writable folder.";
                Error::Infrastructure(format!("cannot write to {home}: {error}. {advice}"))
            },
        )
    }

    pub fn keys(&self) -> PathBuf {
        self.0.join("keys")
    }

    pub fn default_key(&self) -> PathBuf {
        self.keys().join("jlkiln.key")
    }

    /// The key by which a second opinion tells this machine from another. It is made on first use.
    pub fn builder_key(&self) -> Result<SecretKey> {
        let file = self.keys().join("builder.key");
        if !file.exists()
            && let Err(error) = SecretKey::generate().save(&file)
            // Another process may have been quicker.
            && !file.exists()
        {
            return Err(error.into());
        }
        Ok(SecretKey::load(&file)?)
    }

    pub fn builder_id(&self) -> Result<BuilderId> {
        Ok(BuilderId::of(&self.builder_key()?.public().to_pem()))
    }

    pub fn default_store(&self, project: &str) -> PathBuf {
        self.stores().join(project)
    }

    pub fn stores(&self) -> PathBuf {
        self.0.join("stores")
    }

    pub fn installs(&self) -> PathBuf {
        self.0.join("installs")
    }

    /// The layers that the installs share.
    pub fn layers(&self) -> PathBuf {
        self.0.join("layers")
    }

    /// For each artifact, links that lead to whatever is installed now.
    pub fn links(&self) -> PathBuf {
        self.0.join("current")
    }

    /// A file for each folder that `jlkiln build` has filled, with that folder's path.
    pub fn outputs(&self) -> PathBuf {
        self.0.join("outputs-v1")
    }

    /// Where the launchers of apps go. The install scripts put jlkiln itself there.
    pub fn launchers(&self) -> PathBuf {
        let is_usual = cfg!(unix) && variable_path("JLKILN_HOME").is_none();
        let usual = std::env::home_dir().filter(|_| is_usual).map(|home| home.join(".local/bin"));
        variable_path("JLKILN_BIN").or(usual).unwrap_or_else(|| self.0.join("bin"))
    }

    /// What this machine remembers of the stores that it has read.
    pub fn seen_stores(&self) -> PathBuf {
        self.0.join("seen-stores.json")
    }

    pub fn toolchains(&self) -> PathBuf {
        resolved(&self.0.join("toolchains"))
    }

    /// Where finished work waits until a store has it.
    pub fn outbox(&self) -> PathBuf {
        self.0.join("outbox-v1")
    }

    /// A folder that jobs write to and whose disk is full, if there is one.
    pub fn full_folder(&self) -> Option<PathBuf> {
        [self.cache(), self.temporary()].into_iter().find(|folder| disk::is_full(folder))
    }

    pub fn temporary(&self) -> PathBuf {
        self.0.join("tmp")
    }

    /// All of it may be deleted between runs.
    fn cache(&self) -> PathBuf {
        resolved(&self.0.join("cache-v1"))
    }

    /// Where Pkg downloads to.
    pub fn depot(&self) -> PathBuf {
        self.cache().join("depot")
    }

    /// Where conda-forge's lists of packages are kept.
    pub fn conda_lists(&self) -> PathBuf {
        self.cache().join("conda")
    }

    pub fn workspaces(&self) -> PathBuf {
        self.cache().join("work")
    }

    /// The layers that builds have packed.
    pub fn packed_layers(&self) -> PathBuf {
        self.cache().join("packed")
    }

    /// The layers that checks have unpacked.
    pub fn checked_layers(&self) -> PathBuf {
        self.cache().join("layers")
    }

    /// It has the logs of the runs that published nothing, in a store's layout.
    pub fn kept_logs(&self) -> PathBuf {
        self.cache().join("unpublished")
    }

    /// Where the Julia programs of each jlkiln are written out.
    pub fn programs(&self) -> PathBuf {
        self.cache().join("programs")
    }

    pub fn scratch(&self) -> Result<Scratch> {
        self.prepare()?;
        Ok(Scratch::new(&self.temporary())?)
    }
}

/// `path` with the links in its existing part resolved, so that Julia and a sandbox name it as we
/// do.
fn resolved(path: &Path) -> PathBuf {
    match (path.real_path(), path.parent(), path.file_name()) {
        (Ok(real), ..) => real,
        (_, Some(parent), Some(name)) => resolved(parent).join(name),
        _ => path.into(),
    }
}
