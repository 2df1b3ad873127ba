//! The user's project. Its files are only ever read: every build works on a copy.

mod audit;
mod credentials;
pub(crate) mod cuda;
pub(crate) mod environment;
mod folder;
mod git;
mod hosting;
mod inventory;
pub mod lock;
mod preferences;
mod private;
mod registries;
mod resolve;
mod roots;
pub(crate) mod sources;

use std::path::{Path, PathBuf};

use jlkiln_matrix::config::{self, Config, ConfigError};
use jlkiln_matrix::pkg::lock::{FILE_NAME as LOCK_FILE, Lock};
use jlkiln_matrix::pkg::manifest::Manifest;
use jlkiln_matrix::plan::{self, Cell, Plan};
use jlkiln_matrix::series::JuliaRequest;
use jlkiln_matrix::text::spelling;
use jlkiln_matrix::version::Version;
use jlkiln_runner::host::{self, tree};
use jlkiln_runner::inspect::binary::file_name;
use jlkiln_runner::inspect::secrets::Redactor;
use jlkiln_runner::{Error, Result};

pub(crate) use self::folder::load;
pub use self::folder::{Folder, MAX_PROJECT_FILE_SIZE};
use self::folder::{check_package_name, read};
pub use self::inventory::Inventory;
pub use self::private::PrivatePackages;
pub use self::registries::add_registry;
pub use self::sources::LeftOut;

pub const MAX_CONFIG_SIZE: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub struct Project {
    pub folder: Folder,
    /// The package's name, or else the folder's.
    pub name: String,
    pub config: Config,
    config_text: String,
}

impl Project {
    pub fn open(path: &Path) -> Result<Self> {
        let folder = Folder::find(path)?.ok_or_else(|| {
            Error::Usage(format!(
                "{} has no Project.toml. Run jlkiln in a Julia project, or name its folder.",
                path.display()
            ))
        })?;
        let name = folder.toml.name.clone().unwrap_or_else(|| {
            let name =
                folder.path.file_name().unwrap_or_default().to_string_lossy().replace(':', "-");
            if name.is_empty() { "project".into() } else { name }
        });
        check_package_name(&name, &folder.file)?;
        let (config, config_text) = match read_config(path)? {
            Some(read) => read,
            None => (Config::implied(&name, JuliaRequest::Any), String::new()),
        };
        let project = Self { folder, name, config, config_text };
        project.check_config()?;
        Ok(project)
    }

    /// `reason`, which is why `cell` is unsupported, with the line of the config to change.
    pub fn point_at_unsupported(&self, cell: &Cell, reason: &str) -> Option<String> {
        let rule = plan::rule_against(cell, self.config.artifact(&cell.artifact));
        // What the plan allows can only be ruled out by an advisory about the cell's driver.
        let key = rule.map_or("driver", |rule| rule.key);
        let fault = ConfigError::about_key(&self.config_text, key, reason)?;
        Some(format!("{}:{fault}", self.folder.path.join(config::FILE_NAME).display()))
    }

    /// Whether its project file and its config still say what they did when it was opened.
    pub(crate) fn is_unchanged(&self) -> bool {
        Self::open(&self.folder.path).is_ok_and(|now| {
            now.config_text == self.config_text && now.folder.toml == self.folder.toml
        })
    }

    pub fn plan(&self) -> Result<Plan> {
        plan(&self.config)
    }

    /// Points at `word` in the config.
    pub(crate) fn config_error(&self, word: &str, message: String) -> Error {
        Error::in_file(
            &self.folder.path.join(config::FILE_NAME),
            ConfigError::about(&self.config_text, word, message),
        )
    }

    fn check_config(&self) -> Result<()> {
        for artifact in &self.config.artifacts {
            let known = || jlkiln_triage::causes().map(|cause| cause.id.as_str());
            if let Some(cause) = artifact.allow.iter().find(|cause| known().all(|id| id != *cause))
            {
                return Err(self.config_error(
                    cause,
                    format!("unknown cause `{cause}`. {}", spelling::hint(cause, known())),
                ));
            }
        }
        Ok(())
    }

    /// A check's arguments and expected output are published in its record.
    fn check_for_secrets(&self) -> Result<()> {
        for artifact in &self.config.artifacts {
            let options = artifact.check_options();
            let further = options.executables.values().flat_map(|check| &check.expect);
            let mut words = options.all_arguments().chain(&options.expect).chain(further);
            if words.any(|word| Redactor::default().clean(word) != *word) {
                return Err(Error::Usage(format!(
                    "{}: `args` or `expect` of `{}` holds a secret, and both are published. \
                     Take it out.",
                    config::FILE_NAME,
                    artifact.name
                )));
            }
        }
        Ok(())
    }

    /// Fails unless the files that the config names exist, and the config may be published.
    pub(crate) fn check_files(&self) -> Result<()> {
        self.check_for_secrets()?;
        let named = self.config.artifacts.iter().flat_map(|artifact| {
            artifact.workload.iter().chain(&artifact.statements).chain(&artifact.smoke)
        });
        for name in named {
            let path = self.folder.path.join(name.replace('\\', "/"));
            if !path.is_file() {
                let siblings = tree::entries(&path.with_file_name(""));
                let names: Vec<String> = siblings.map(|sibling| file_name(&sibling)).collect();
                let near = spelling::nearest(&file_name(&path), names.iter().map(String::as_str));
                let hint = near.map_or("Name it relative to Project.toml.".into(), |near| {
                    format!("Did you mean `{near}`?")
                });
                return Err(self.config_error(name, format!("there is no file `{name}`. {hint}")));
            }
        }
        let mut lists = self.config.artifacts.iter().flat_map(|artifact| &artifact.statements);
        lists.try_for_each(|name| self.check_statements(name))
    }

    /// A script in this place would add nothing to the image, and nobody would notice.
    fn check_statements(&self, name: &str) -> Result<()> {
        let text = read(&self.folder.path.join(name.replace('\\', "/")), MAX_PROJECT_FILE_SIZE)?;
        let text = text.unwrap_or_default();
        if text.trim().is_empty() || text.contains("precompile(") {
            return Ok(());
        }
        let fault = format!("`{name}` has no `precompile` statement. Name a script in `workload`.");
        Err(self.config_error(name, fault))
    }

    pub fn lock_file(&self) -> PathBuf {
        self.folder.path.join(LOCK_FILE)
    }

    pub fn read_lock(&self) -> Result<Option<Lock>> {
        let path = self.lock_file();
        read(&path, MAX_PROJECT_FILE_SIZE)?
            .map(|text| Lock::parse(&text).map_err(|error| Error::in_file(&path, error)))
            .transpose()
    }

    pub fn user_manifest(&self, julia: Option<&Version>) -> Result<Option<Manifest>> {
        self.folder.manifest_file(julia).map(|file| load(&file, Manifest::parse)).transpose()
    }
}

/// The config in `folder` with its text, if there is one.
pub fn read_config(folder: &Path) -> Result<Option<(Config, String)>> {
    let path = folder.join(config::FILE_NAME);
    let Some(text) = read(&path, MAX_CONFIG_SIZE)? else { return Ok(None) };
    Ok(Some((Config::parse(&text).map_err(|error| Error::in_file(&path, error))?, text)))
}

pub fn plan(config: &Config) -> Result<Plan> {
    Plan::new(config, &host::os())
        .map_err(|error| Error::Usage(format!("{}: {error}", config::FILE_NAME)))
}
