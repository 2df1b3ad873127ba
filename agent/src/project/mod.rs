//! The user's project. Its files are only ever read: every build works on a copy.

mod audit;
pub(crate) mod environment;
pub(crate) mod sources;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jlkiln_dist::files::{self, RealPath};
use jlkiln_matrix::config::{self, Config, ConfigError};
use jlkiln_matrix::job::Origin;
use jlkiln_matrix::lock::{self, Lock};
use jlkiln_matrix::plan::Plan;
use jlkiln_matrix::project::{self, Manifest};
use jlkiln_matrix::version::{JuliaRequest, Version};
use jlkiln_matrix::{Digest, spelling};

use crate::{Error, Result, probe};

pub const MAX_CONFIG_SIZE: u64 = 4 << 20;
pub const MAX_PROJECT_FILE_SIZE: u64 = 64 << 20;

fn read(path: &Path, limit: u64) -> Result<Option<String>> {
    files::optional(files::read_text(path, limit)).map_err(|error| Error::Usage(error.to_string()))
}

/// Reads and parses a TOML file.
pub(crate) fn load<T>(path: &Path, parse: impl Fn(&str) -> Result<T, ConfigError>) -> Result<T> {
    let text =
        read(path, MAX_PROJECT_FILE_SIZE)?.ok_or_else(|| Error::Usage(format!("{} is missing.", path.display())))?;
    parse(&text).map_err(|error| Error::in_file(path, error))
}

fn first_file(folder: &Path, names: &[&str]) -> Option<PathBuf> {
    names.iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

/// A folder with a project file: the user's project, or a package that it develops.
#[derive(Clone, Debug)]
pub struct Folder {
    pub path: PathBuf,
    pub file: PathBuf,
    pub toml: project::Project,
}

impl Folder {
    pub fn find(path: &Path) -> Result<Option<Self>> {
        let Some(file) = first_file(path, &["JuliaProject.toml", "Project.toml"]) else { return Ok(None) };
        Ok(Some(Self { path: path.real_path()?, toml: load(&file, project::Project::parse)?, file }))
    }

    /// The manifest that `julia` would use, by the order in which it looks.
    pub fn manifest_file(&self, julia: Option<&Version>) -> Option<PathBuf> {
        let lists_this = |parent: &Self| {
            let member = |name: &String| parent.path.join(name).real_path().is_ok_and(|path| path == self.path);
            parent.toml.workspace.projects.iter().any(member)
        };
        // Julia does not leave the home folder in search of a workspace.
        let home =
            std::env::home_dir().and_then(|home| home.real_path().ok()).filter(|home| self.path.starts_with(home));
        let parents =
            self.path.ancestors().skip(1).take_while(|path| home.as_ref().is_none_or(|home| path.starts_with(home)));
        let mut parents = parents.filter_map(|path| Self::find(path).ok().flatten());
        if let Some(file) = parents.find(lists_this).and_then(|root| root.manifest_file(julia)) {
            return Some(file);
        }
        // Before 1.10.8, Julia knows no manifest with a version in its name.
        let julia = julia.filter(|julia| **julia >= Version::new(1, 10, 8));
        let series = julia.map_or(String::new(), |julia| format!("-v{}.{}", julia.major, julia.minor));
        let (long, short) = (format!("JuliaManifest{series}.toml"), format!("Manifest{series}.toml"));
        let named = self.toml.manifest.as_deref().unwrap_or(&long);
        first_file(&self.path, &[named, &long, &short, "JuliaManifest.toml", "Manifest.toml"])
    }
}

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
            let name = folder.path.file_name().unwrap_or_default().to_string_lossy().replace(':', "-");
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

    pub fn has_config(&self) -> bool {
        !self.config_text.is_empty()
    }

    pub fn plan(&self) -> Result<Plan> {
        plan(&self.config)
    }

    /// Points at `word` in the config.
    pub(crate) fn config_error(&self, word: &str, message: String) -> Error {
        Error::in_file(&self.folder.path.join(config::FILE_NAME), ConfigError::about(&self.config_text, word, message))
    }

    fn check_config(&self) -> Result<()> {
        for artifact in &self.config.artifacts {
            let known = || jlkiln_triage::causes().map(|cause| cause.id.as_str());
            if let Some(cause) = artifact.allow.iter().find(|cause| known().all(|id| id != *cause)) {
                return Err(
                    self.config_error(cause, format!("unknown cause `{cause}`. {}", spelling::hint(cause, known())))
                );
            }
        }
        Ok(())
    }

    /// Fails unless the files that the config names exist.
    pub(crate) fn check_files(&self) -> Result<()> {
        let named = self.config.artifacts.iter().flat_map(|artifact| artifact.workload.iter().chain(&artifact.smoke));
        for name in named {
            let path = self.folder.path.join(name.replace('\\', "/"));
            if !path.is_file() {
                let siblings = path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
                let siblings: Vec<String> = siblings.map(|entry| entry.file_name().to_string_lossy().into()).collect();
                let wanted = path.file_name().unwrap_or_default().to_string_lossy();
                let near = spelling::nearest(&wanted, siblings.iter().map(String::as_str));
                let hint =
                    near.map_or("Name it relative to Project.toml.".into(), |near| format!("Did you mean `{near}`?"));
                return Err(self.config_error(name, format!("there is no file `{name}`. {hint}")));
            }
        }
        Ok(())
    }

    pub fn lock_file(&self) -> PathBuf {
        self.folder.path.join(lock::FILE_NAME)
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

    /// What git prints in the project's folder, if it succeeds.
    pub fn git(&self, arguments: &[&str]) -> Option<String> {
        let mut command = Command::new("git");
        command.arg("--no-optional-locks").arg("-C").arg(&self.folder.path).args(arguments).env_clear();
        command.envs(std::env::vars_os().filter(|(name, _)| {
            ["PATH", "HOME", "USERPROFILE", "SystemRoot"].iter().any(|kept| name.eq_ignore_ascii_case(kept))
        }));
        let output = command.stdin(Stdio::null()).output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    pub(crate) fn origin(&self, lock: &Lock) -> Origin {
        let git = |arguments: &[&str]| self.git(arguments);
        // An address may hold a token before its `@`.
        let public = |url: String| match url.split_once("://") {
            Some((scheme, rest)) => format!("{scheme}://{}", rest.rsplit_once('@').map_or(rest, |(_, host)| host)),
            None => url,
        };
        Origin {
            project: self.name.clone(),
            repository: git(&["remote", "get-url", "origin"]).map(public),
            commit: git(&["rev-parse", "HEAD"]),
            dirty: git(&["status", "--porcelain", "--", ".", ":!jlkiln.lock"])
                .is_some_and(|changes| !changes.is_empty()),
            lock: Some(Digest::of(lock.to_text())),
        }
    }
}

/// A package's name becomes a folder name in a bundle.
pub(crate) fn check_package_name(name: &str, file: &Path) -> Result<()> {
    if name.is_empty() || name.contains(['/', '\\', ':', '\0']) || name.chars().all(|c| c == '.') {
        return Err(Error::Usage(format!("{}: `{name}` is not a package name.", file.display())));
    }
    Ok(())
}

/// The config in `folder` with its text, if there is one.
pub fn read_config(folder: &Path) -> Result<Option<(Config, String)>> {
    let path = folder.join(config::FILE_NAME);
    let Some(text) = read(&path, MAX_CONFIG_SIZE)? else { return Ok(None) };
    Ok(Some((Config::parse(&text).map_err(|error| Error::in_file(&path, error))?, text)))
}

pub fn plan(config: &Config) -> Result<Plan> {
    Plan::new(config, &probe::os()).map_err(|error| Error::Usage(format!("{}: {error}", config::FILE_NAME)))
}
