//! conda-forge's Julia, and what its prefix says of the packages in it.

#[cfg(unix)]
pub(super) mod channel;
#[cfg(unix)]
mod downloads;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::files::RealPath;
use jlkiln_matrix::Digest;
use jlkiln_matrix::pkg::lock::CondaLibraries;
use serde::Deserialize;

use crate::host::tree;

/// Where a prefix that jlkiln made keeps the licences of its packages.
const LICENCES: &str = "share/jlkiln/licenses";
const JULIA: &str = "julia";

/// conda's record of a package in a prefix.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Installed {
    pub name: String,
    pub version: String,
    pub license: String,
    build: String,
    sha256: Option<Digest>,
    depends: Vec<String>,
    files: Vec<PathBuf>,
    extracted_package_dir: PathBuf,
}

impl Installed {
    pub fn paths(&self, prefix: &Path) -> BTreeSet<PathBuf> {
        let prefix = prefix.real_path().unwrap_or_else(|_| prefix.into());
        self.files.iter().map(|file| prefix.join(file)).collect()
    }

    /// The level of x86-64 that its machine code needs, if it says.
    pub fn cpu_level(&self) -> Option<u8> {
        let level = |spec: &String| spec.strip_prefix("_x86_64-microarch-level >=")?.parse().ok();
        self.depends.iter().find_map(level)
    }

    pub fn licence_folder(&self, prefix: &Path) -> Option<PathBuf> {
        let kept = prefix.join(LICENCES).join(&self.name);
        let cached = self.extracted_package_dir.join("info/licenses");
        [kept, cached].into_iter().find(|folder| folder.is_dir())
    }
}

/// In the order of their names. A Julia that is not conda's has none.
pub fn packages(prefix: &Path) -> Vec<Installed> {
    let records = tree::entries(&prefix.join("conda-meta"));
    let read = |file: PathBuf| serde_json::from_slice(&fs::read(file).ok()?).ok();
    let mut packages: Vec<Installed> = records.filter_map(read).collect();
    packages.sort_by(|one, other| one.name.cmp(&other.name));
    packages
}

/// The build string of the Julia at `prefix` and the packages beside it, if conda installed it.
pub(super) fn identify(prefix: &Path) -> Option<(String, CondaLibraries)> {
    let packages = packages(prefix);
    let julia = packages.iter().find(|package| package.name == JULIA)?;
    let mut specs = Vec::new();
    let mut checksums = BTreeMap::new();
    for Installed { name, version, build, sha256, .. } in &packages {
        // A package whose name starts with `_` only steers the choice of the others.
        if name != JULIA && !name.starts_with('_') {
            specs.push(format!("{name}={version}={build}"));
            checksums.extend(sha256.map(|sha256| (name.clone(), sha256)));
        }
    }
    specs.sort();
    Some((julia.build.clone(), CondaLibraries { specs, checksums }))
}

#[cfg(test)]
#[test]
fn a_package_says_which_processors_it_needs() {
    let needing = |spec: &str| Installed { depends: vec![spec.into()], ..Installed::default() };
    assert_eq!(needing("_x86_64-microarch-level >=3").cpu_level(), Some(3));
    assert_eq!(needing("libgcc >=13").cpu_level(), None);
}
