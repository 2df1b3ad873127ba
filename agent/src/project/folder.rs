//! A folder with a Julia project file, and reading the TOML files in it.

use std::path::{Path, PathBuf};

use jlkiln_dist::files::{self, RealPath};
use jlkiln_matrix::config::ConfigError;
use jlkiln_matrix::pkg::project;
use jlkiln_matrix::series::{self, Series};
use jlkiln_matrix::version::Version;
use jlkiln_runner::{Error, Result};

pub const MAX_PROJECT_FILE_SIZE: u64 = 64 << 20;

pub(super) fn read(path: &Path, limit: u64) -> Result<Option<String>> {
    files::optional(files::read_text(path, limit)).map_err(|error| Error::Usage(error.to_string()))
}

/// Reads and parses a TOML file.
pub(crate) fn load<T>(path: &Path, parse: impl Fn(&str) -> Result<T, ConfigError>) -> Result<T> {
    let text = read(path, MAX_PROJECT_FILE_SIZE)?
        .ok_or_else(|| Error::Usage(format!("{} is missing.", path.display())))?;
    parse(&text).map_err(|error| Error::in_file(path, error))
}

pub(super) fn first_file(folder: &Path, names: &[&str]) -> Option<PathBuf> {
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
        let Some(file) = first_file(path, &["JuliaProject.toml", "Project.toml"]) else {
            return Ok(None);
        };
        Ok(Some(Self {
            path: path.real_path()?,
            toml: load(&file, project::Project::parse)?,
            file,
        }))
    }

    /// The manifest that `julia` would use, by the order in which it looks.
    pub fn manifest_file(&self, julia: Option<&Version>) -> Option<PathBuf> {
        if let Some(file) = self.workspace_root().and_then(|root| root.manifest_file(julia)) {
            return Some(file);
        }
        let julia = julia.filter(|julia| series::reads_versioned_manifest(julia));
        let series = julia.map_or(String::new(), |julia| format!("-v{}", Series::of(julia)));
        let long = format!("JuliaManifest{series}.toml");
        let short = format!("Manifest{series}.toml");
        let named = self.toml.manifest.as_deref().unwrap_or(&long);
        first_file(&self.path, &[named, &long, &short, "JuliaManifest.toml", "Manifest.toml"])
    }

    /// The nearest project above that lists this one in its `[workspace]`.
    fn workspace_root(&self) -> Option<Self> {
        // Julia does not leave the home folder in search of one.
        let home = std::env::home_dir().and_then(|home| home.real_path().ok());
        let boundary = home.filter(|home| self.path.starts_with(home));
        let is_in_bounds =
            |path: &&Path| boundary.as_ref().is_none_or(|home| path.starts_with(home));
        let parents = self.path.ancestors().skip(1).take_while(is_in_bounds);
        parents.filter_map(|path| Self::find(path).ok().flatten()).find(|parent| {
            let members = parent.toml.workspace.projects.iter();
            members
                .flat_map(|name| parent.path.join(name).real_path())
                .any(|path| path == self.path)
        })
    }
}

/// A package's name becomes a folder name in a bundle.
pub(super) fn check_package_name(name: &str, file: &Path) -> Result<()> {
    if name.is_empty() || name.contains(['/', '\\', ':', '\0']) || name.chars().all(|c| c == '.') {
        return Err(Error::Usage(format!("{}: `{name}` is not a package name.", file.display())));
    }
    Ok(())
}
