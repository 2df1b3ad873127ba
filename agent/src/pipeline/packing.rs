//! Putting the user's files in staging, and making sure that they are all of one moment.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jlkiln_dist::archive::{Content, Digests, Listing};
use jlkiln_dist::files::is_executable;
use jlkiln_dist::files::snapshot::Stamp;
use jlkiln_matrix::Digest;
use jlkiln_runner::{Error, Result};

use crate::project::sources::{self, Files};

/// The files that an order has read, each as it was before it was first read.
#[derive(Default)]
pub struct ReadFiles(RefCell<BTreeMap<PathBuf, Option<Stamp>>>);

fn stamp(file: &Path) -> Option<Stamp> {
    Stamp::of(&file.metadata().ok()?).ok()
}

impl ReadFiles {
    /// `files` for an archive.
    pub(super) fn listing(&self, files: Files) -> Result<Listing> {
        for file in files.values() {
            self.0.borrow_mut().entry(file.clone()).or_insert_with(|| stamp(file));
        }
        sources::listing(files)
    }

    pub(super) fn require_unchanged(&self) -> Result<()> {
        match self.0.borrow().iter().find(|(file, former)| stamp(file) != **former) {
            Some((file, _)) => Err(changed_meanwhile(&file.display().to_string())),
            None => Ok(()),
        }
    }
}

pub(super) fn changed_meanwhile(what: &str) -> Error {
    Error::Usage(format!(
        "{what} changed while the sources were packed, so they may be a mixture. Run it again."
    ))
}

/// One package's files in a source archive.
pub(super) struct PackedPackage {
    /// Its folder in the archive.
    prefix: String,
    /// Those of its files that are programs, which no digest shows.
    programs: Vec<String>,
}

impl PackedPackage {
    /// Adds `files` to `archive`, under `folder`.
    pub fn add(archive: &mut Listing, folder: &str, files: Listing) -> Self {
        let mut package = Self { prefix: format!("{folder}/"), programs: Vec::new() };
        for (path, content) in files {
            if matches!(&content, Content::File(file) if is_executable(file)) {
                package.programs.push(path.clone());
            }
            archive.insert(format!("{}{path}", package.prefix), content);
        }
        package
    }

    /// The digest of all of it, and that of each file, from those of the archive's files.
    pub fn digests(&self, archive: &Digests) -> (Digest, Digests) {
        let own = archive.iter().filter_map(|(path, digest)| {
            Some((path.strip_prefix(&self.prefix)?.to_owned(), *digest))
        });
        let own: Digests = own.collect();
        (Digest::of_json(&(&own, &self.programs)), own)
    }
}
