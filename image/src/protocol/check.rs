//! The programs that run on an installed image.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jlkiln_matrix::Digest;
use jlkiln_matrix::pkg::file_names::is_environment_file;
use jlkiln_matrix::pkg::manifest::Package;
use serde::Serialize;

use super::Request;

/// The smoke test of a sysimage that names none.
#[derive(Serialize)]
pub struct Smoke<'a> {
    pub packages: &'a [Package],
    pub workload: Option<PathBuf>,
    /// Whether to launch a kernel.
    pub gpu: bool,
}

impl Request for Smoke<'_> {
    const PROGRAM: &'static str = "Smoke";
    type Reply = ();
}

/// Compares a sysimage of format 1 with the active environment. A later one does that by itself.
#[derive(Serialize)]
pub struct CompareFormat1<'a> {
    pub name: &'a str,
    pub root: &'a Path,
    pub developed: ComparedFiles<'a>,
}

/// The files by which a sysimage tells whether a developed package has changed.
#[derive(Serialize)]
pub struct ComparedFiles<'a>(BTreeMap<&'a str, Vec<&'a str>>);

impl<'a> ComparedFiles<'a> {
    /// `code` has each package's files. A build gets its own copy of those that Pkg reads.
    pub fn of(code: &'a BTreeMap<String, BTreeMap<String, Digest>>) -> Self {
        let mut compared = BTreeMap::new();
        for (package, files) in code {
            let paths = files.keys().map(String::as_str).filter(|path| !is_environment_file(path));
            compared.insert(package.as_str(), paths.collect());
        }
        Self(compared)
    }
}
