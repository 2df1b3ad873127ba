//! Reading files for what must not be in them: device symbols, missing libraries and secrets.
//!
//! Nothing here runs a program, so it works on anything that any tool has built.

pub mod binary;
pub mod chunks;
mod device_symbols;
pub mod libraries;
pub mod secrets;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::archive::{self, Content, Listing};
use jlkiln_dist::files::RealPath;

pub use self::binary::Report;
use self::binary::file_name;
use crate::{Error, Result};

/// Scans an image, an object archive or an app's folder.
pub fn scan_path(path: &Path) -> Result<Report> {
    let mut listing = Listing::new();
    let neighbours: Vec<PathBuf> = if path.is_dir() {
        archive::list_folder(&mut listing, "", path)?;
        listing.keys().map(PathBuf::from).collect()
    } else {
        listing.insert(file_name(path), Content::File(path.into()));
        let folder = path.real_path()?.with_file_name("");
        fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect()
    };
    let present: BTreeSet<String> =
        neighbours.iter().map(|file| file_name(file).to_lowercase()).collect();
    let files: BTreeMap<String, PathBuf> = listing
        .iter()
        .filter_map(|(name, content)| Some((name.clone(), content.file()?.into())))
        .collect();

    // An app must hold Julia's runtime. A sysimage is loaded by one.
    let is_app = listing.keys().any(|name| name.split('/').take(2).any(|part| part == "bin"));
    let is_provided = |library: &str| {
        present.contains(&library.to_lowercase())
            || (!is_app && libraries::is_julia_library(library))
    };
    let mut report = binary::scan(&files, &is_provided);
    if report.binaries == 0 {
        return Err(Error::Usage(format!(
            "{} holds no binary that can be read. Name a folder with a Project.toml, \
             an ELF or PE image, an object archive or an app folder.",
            path.display()
        )));
    }
    listing.retain(|name, _| !name.contains("artifacts/") && !name.contains("packages/"));
    report.findings.extend(secrets::scan_listing(&listing)?);
    report.findings.sort_by_key(|found| found.severity);
    Ok(report)
}
