//! Installed images. A check and `fetch` both come through [`unpack_verified`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::project::Package;
use jlkiln_matrix::record::Bundle;
use jlkiln_matrix::version::Version;
use jlkiln_matrix::{Digest, config};
use serde::{Deserialize, Serialize};

use crate::choose::ImageRequest;
#[doc(hidden)]
pub use crate::compat::install::*;
use crate::error::{parse_versioned, read_own_file};
use crate::files::{self, FileLock};
use crate::keys::PublicKey;
use crate::store::Store;
use crate::{Error, Result, archive};

pub const FORMAT: u32 = 2;
const RECEIPT: &str = "current.json";
/// The length of the path at which an image is built, and at which it is installed.
const PATH_LENGTH: usize = 100;

/// `name`, made so long that its path in `parent` has the usual length, if there is room for that.
///
/// An image overwrites the path of its build with that of its install. Machine code may hold the
/// length of a constant string, so the two must be equally long. At any other path, an image makes
/// do with a link. On Windows it overwrites nothing.
pub fn padded_name(parent: &Path, name: &str) -> String {
    let length = parent.join(name).as_os_str().len();
    match PATH_LENGTH.checked_sub(length) {
        Some(room @ 1..) if cfg!(unix) => format!("{name}-{}", "0".repeat(room - 1)),
        _ => name.into(),
    }
}

/// Downloads `key` into `downloads`, verifies it, and only then unpacks it. `folder` appears whole
/// or not at all.
pub fn unpack_verified(
    store: &Store,
    key: &str,
    archive: &Archive,
    downloads: &Path,
    folder: &Path,
    progress: &dyn Fn(u64),
) -> Result<()> {
    let file = downloads.join(format!("{}.tar.gz", archive.blob.sha256));
    store.download(key, archive.blob, &file, progress)?;
    let partial = folder.with_added_extension("part");
    files::remove_tree(&partial)?;
    let unpacked = archive::unpack(fs::File::open(&file)?, &partial, archive.unpacked_size);
    fs::remove_file(&file)?;
    match unpacked {
        Ok(()) => Ok(files::rename(&partial, folder)?),
        Err(error) => {
            let _ = files::remove_tree(&partial);
            Err(error)
        }
    }
}

pub fn read_bundle(folder: &Path) -> Result<Bundle> {
    parse_versioned(Bundle::FILE_NAME, &fs::read(folder.join(Bundle::FILE_NAME))?, Bundle::FORMAT)
}

/// All that `exec` needs, so that an install works offline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub format: u32,
    pub store: String,
    pub cell: Cell,
    /// The build's record.
    pub record: Digest,
    pub archive: Digest,
    pub bundle: Bundle,
    /// For a sysimage, the Julia that was found to be its own.
    pub julia: Option<VerifiedJulia>,
    pub packages: Vec<Package>,
    pub code: BTreeMap<String, BTreeMap<String, Digest>>,
    /// The keys from the one that the user named to the one that signed. Version 0.1.0 noted none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<PublicKey>,
    /// The publisher's reason, once a `fetch` has seen that the image was revoked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked: Option<String>,
    /// The project's version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    /// What the user asked for, which an update asks for again. The first release left this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<ImageRequest>,
}

impl Receipt {
    /// The first release noted it only among the packages.
    pub fn project_version(&self) -> Option<&Version> {
        let developed = self.bundle.roots.iter().find(|package| package.path.is_some());
        match &self.request {
            Some(_) => self.version.as_ref(),
            None => developed?.version.as_ref(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VerifiedJulia {
    /// The folder that holds `bin/julia`.
    pub prefix: PathBuf,
    /// Changes whenever the runtime's file does, so that it need not be hashed at each start.
    pub stamp: String,
}

/// The installs of one artifact: a folder for each archive, and a receipt that names the current
/// one.
pub struct Installs(PathBuf);

impl Installs {
    pub fn new(installs: &Path, name: &str) -> Result<Self> {
        config::check_name(name).map_err(Error::Invalid)?;
        Ok(Self(installs.join(name.to_ascii_lowercase())))
    }

    /// The name of each artifact that has an install in `installs`, in order.
    pub fn names(installs: &Path) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in files::optional(fs::read_dir(installs))?.into_iter().flatten() {
            let entry = entry?;
            if entry.path().join(RECEIPT).exists() {
                names.extend(entry.file_name().into_string());
            }
        }
        names.sort();
        Ok(names)
    }

    /// Keeps other installers of this artifact out.
    pub fn lock(&self) -> Result<FileLock> {
        Ok(FileLock::wait(&self.0.join(".lock"))?)
    }

    pub fn downloads(&self) -> PathBuf {
        self.0.join("downloads")
    }

    /// Where `archive` is installed, or else where it is to be.
    pub fn folder(&self, archive: Digest) -> PathBuf {
        let name = archive.short();
        let is_its_folder = |folder: &PathBuf| {
            let stem = folder.file_name().and_then(|found| found.to_str()?.split('-').next());
            stem == Some(&name) && folder.extension().is_none()
        };
        let installed = self.folders().unwrap_or_default().into_iter().find(is_its_folder);
        installed.unwrap_or_else(|| self.0.join(padded_name(&self.0, &name)))
    }

    pub fn current(&self) -> Result<Option<Receipt>> {
        read_own_file(&self.0.join(RECEIPT), FORMAT, "Fetch the image again.")
    }

    /// Marks an install as in use for as long as the lock, or a process that inherits it, lives.
    pub fn hold(&self, archive: Digest) -> Result<FileLock> {
        Ok(FileLock::share(&self.folder(archive).join(Bundle::FILE_NAME))?)
    }

    /// Makes `receipt` current in one step, then removes the other installs that nothing is running
    /// from.
    pub fn commit(&self, receipt: &Receipt) -> Result<()> {
        files::replace(&self.0.join(RECEIPT), &serde_json::to_vec(receipt).expect("plain data"))?;
        for folder in self.folders()? {
            if folder != self.folder(receipt.archive) && !is_in_use(&folder) {
                let _ = discard(&folder);
            }
        }
        Ok(())
    }

    /// Removes every install, unless a program is running from one. Says whether it did.
    pub fn remove(&self) -> Result<bool> {
        let folders = self.folders()?;
        if folders.iter().any(|folder| is_in_use(folder)) {
            return Ok(false);
        }
        for folder in folders {
            discard(&folder)?;
        }
        files::optional(fs::remove_file(self.0.join(RECEIPT)))?;
        Ok(true)
    }

    fn folders(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(&self.0)?.map(|entry| Ok(entry?.path()));
        let mut folders = entries.collect::<Result<Vec<_>>>()?;
        folders.retain(|path| path.is_dir());
        Ok(folders)
    }
}

fn is_in_use(folder: &Path) -> bool {
    !FileLock::try_take(&folder.join(Bundle::FILE_NAME)).is_ok_and(|lock| lock.is_some())
}

/// It is renamed first, so that a half-removed folder is never taken for an install.
fn discard(folder: &Path) -> std::io::Result<()> {
    let doomed = folder.with_extension("old");
    fs::rename(folder, &doomed).and_then(|()| fs::remove_dir_all(&doomed))
}
