//! Finding the files of a package that may leave this machine.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use ignore::{DirEntry, WalkBuilder};
use jlkiln_dist::files::{self, RealPath};
use jlkiln_dist::store::layout;
use jlkiln_matrix::record::Bundle;
use jlkiln_runner::host::tree;
use jlkiln_runner::inspect::binary::file_name;
use jlkiln_runner::{Error, Result};

use super::Files;
use crate::project::{Folder, git};

/// What keeps a file private.
#[derive(Clone)]
pub(super) enum Privacy {
    /// In a checkout, all is private but these: what was added to git, and the folders above it.
    Git(Arc<HashSet<PathBuf>>),
    /// In a checkout where git does not run, its ignore files are read without it.
    CheckoutIgnoreFiles,
    /// Outside a checkout, the package's own `.gitignore` files count.
    OwnIgnoreFiles,
    /// For what the config asks for by name.
    Nothing,
}

#[derive(Clone)]
pub(super) struct Walker {
    folder: PathBuf,
    privacy: Privacy,
    /// A link that leads out of this folder is not followed.
    boundary: PathBuf,
}

#[derive(Default)]
pub(super) struct Found {
    pub files: Files,
    /// The links that lead out of the checkout, or out of a package that is in none.
    pub outward_links: Vec<String>,
    /// The files and folders that are ignored, or were never added to git.
    pub private: Vec<String>,
}

impl Walker {
    pub fn new(package: &Folder) -> Result<Self> {
        let folder = package.path.real_path()?;
        let alone = (Privacy::OwnIgnoreFiles, folder.clone());
        let (privacy, boundary) = match folder.ancestors().find(|it| it.join(".git").exists()) {
            None => alone,
            Some(top) => match public_files(top, &folder.join(file_name(&package.file))) {
                None => (Privacy::CheckoutIgnoreFiles, top.into()),
                // A package that a checkout ignores as a whole is no part of it.
                Some(files) if !files.iter().any(|file| file.starts_with(&folder)) => alone,
                Some(files) => {
                    let paths = files.iter().flat_map(|file| file.ancestors()).map(PathBuf::from);
                    (Privacy::Git(Arc::new(paths.collect())), top.into())
                }
            },
        };
        Ok(Self { folder, privacy, boundary })
    }

    /// For a package's pinned tree, which has nothing but what was committed.
    pub fn of_clone(package: &Folder) -> Self {
        let folder = package.path.clone();
        Self { boundary: folder.clone(), folder, privacy: Privacy::Nothing }
    }

    /// One that finds ignored files too, and follows every link.
    pub fn unrestricted(&self) -> Self {
        Self { folder: self.folder.clone(), privacy: Privacy::Nothing, boundary: PathBuf::new() }
    }

    /// Never gives a store, git's own folder, or anything in the `barred` paths.
    pub fn walk(&self, barred: Vec<PathBuf>, max_depth: Option<usize>) -> Result<Found> {
        let (outward_sender, outward_links) = mpsc::channel();
        let (barred_sender, barred_entries) = mpsc::channel();
        let mut builder = self.builder();
        let walker = self.clone();
        builder.max_depth(max_depth).filter_entry(move |entry| {
            let Ok(real) = entry.path().real_path() else { return false };
            if is_off_limits(entry, &real, &barred) {
                let _ = barred_sender.send(entry.path().to_owned());
                return false;
            }
            if !walker.is_public(&own_path(entry)) {
                return false;
            }
            if !real.starts_with(&walker.boundary) {
                let _ = outward_sender.send(walker.name(entry.path()));
                return false;
            }
            walker.is_public(&real)
        });

        let mut files = Files::new();
        let mut folders = HashSet::new();
        for entry in builder.build() {
            match entry {
                Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_file()) => {
                    files.insert(self.name(entry.path()), entry.into_path());
                }
                Err(error) if is_unreadable(&error) => {
                    let advice = "Make it readable, or have git ignore it.";
                    return Err(Error::Usage(format!("{error}. {advice}")));
                }
                Ok(entry) => _ = folders.insert(entry.into_path()),
                // A link that leads nowhere, or in a circle.
                Err(_) => {}
            }
        }
        let outward_links: Vec<String> = outward_links.try_iter().collect();
        let barred: HashSet<PathBuf> = barred_entries.try_iter().collect();
        let mut private = Vec::new();
        for path in folders.iter().flat_map(|folder| tree::entries(folder)) {
            let name = self.name(&path);
            let is_seen = folders.contains(&path) || files.contains_key(&name);
            if !is_seen && !barred.contains(&path) && !outward_links.contains(&name) {
                private.push(name);
            }
        }
        private.sort();
        Ok(Found { files, outward_links, private })
    }

    fn builder(&self) -> WalkBuilder {
        let mut builder = WalkBuilder::new(&self.folder);
        builder.standard_filters(false).follow_links(true);
        match self.privacy {
            Privacy::Git(_) | Privacy::Nothing => &mut builder,
            Privacy::OwnIgnoreFiles => builder.git_ignore(true).require_git(false),
            Privacy::CheckoutIgnoreFiles => {
                builder.git_ignore(true).parents(true).git_exclude(true).git_global(true)
            }
        };
        builder
    }

    /// Ignore files are applied by the walk itself.
    fn is_public(&self, path: &Path) -> bool {
        match &self.privacy {
            Privacy::Git(public) => public.contains(path),
            Privacy::CheckoutIgnoreFiles | Privacy::OwnIgnoreFiles | Privacy::Nothing => true,
        }
    }

    fn name(&self, path: &Path) -> String {
        files::with_slashes(path.strip_prefix(&self.folder).unwrap_or(path))
    }
}

/// Those of the checkout `top`, for the package with this `project_file`. Until that file is added
/// to git, the package is no part of the checkout, and only what is ignored is private.
fn public_files(top: &Path, project_file: &Path) -> Option<Vec<PathBuf>> {
    let tracked = git::files(top, false)?;
    if tracked.iter().any(|file| file == project_file) {
        Some(tracked)
    } else {
        git::files(top, true)
    }
}

/// Where `entry` itself lies, which for a link is not where it leads.
fn own_path(entry: &DirEntry) -> PathBuf {
    let folder = entry.path().with_file_name("");
    folder.real_path().unwrap_or(folder).join(entry.file_name())
}

fn is_unreadable(error: &ignore::Error) -> bool {
    error.io_error().is_some_and(|io| io.kind() != std::io::ErrorKind::NotFound)
}

fn is_off_limits(entry: &DirEntry, real: &Path, barred: &[PathBuf]) -> bool {
    let is_store = || real.join(layout::PUBLIC_KEY).exists() && real.join(layout::INDEX).exists();
    let is_image = || real.join(Bundle::FILE_NAME).exists();
    entry.file_name() == ".git"
        || entry.file_name() == layout::STAGING
        || barred.iter().any(|barred| real.starts_with(barred))
        || (entry.file_type().is_some_and(|kind| kind.is_dir()) && (is_store() || is_image()))
}
