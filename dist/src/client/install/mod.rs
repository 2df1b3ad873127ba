//! Installed images. A check and `fetch` both come through [`Installer`].

mod installer;
mod layers;
mod usage;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_matrix::digest::Layer;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::record::Bundle;
use jlkiln_matrix::version::Version;
use jlkiln_matrix::{Digest, config};

pub use self::installer::{Installer, unpack_verified};
pub use self::layers::{LayerCache, USED_FILE};
pub use self::usage::{Hold, Usage, is_mapped};
use crate::files::{self, FileLock};
use crate::format::{self, Parsed, parse_versioned, read_own_file};
use crate::index::choose::ImageRequest;
use crate::signing::keys::PublicKey;
use crate::store::DOWNLOAD_LOCK;
use crate::{Error, Result};

pub const FORMAT: u32 = 2;
const RECEIPT: &str = "current.json";
/// The receipt of an install beside the current one is this, the digits of its archive, and `.json`.
const BESIDE: &str = "beside-";
/// The endings of a folder's name before it is an install, and after.
const UNPACKING: &str = "jlkiln-part";
const REMOVING: &str = "jlkiln-old";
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

pub fn read_bundle(folder: &Path) -> Result<Bundle> {
    parse_versioned(Bundle::FILE_NAME, &fs::read(folder.join(Bundle::FILE_NAME))?, Bundle::FORMAT)
}

/// All that `exec` needs, so that an install works offline.
#[derive(Clone, Debug)]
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
    /// The keys from the one that the user named to the one that signed. The earliest receipts have none.
    pub keys: Vec<PublicKey>,
    /// The publisher's reason, once a `fetch` has seen that the image was revoked.
    pub revoked: Option<String>,
    /// The project's version.
    pub version: Option<Version>,
    /// As in the image's [`BuildDetails`](crate::index::BuildDetails).
    pub trees: BTreeSet<String>,
    pub is_release: Option<bool>,
    /// What the user asked for, which an update asks for again.
    pub request: ImageRequest,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VerifiedJulia {
    /// The folder that holds `bin/julia`.
    pub prefix: PathBuf,
    /// Changes whenever a file that the image depends on does, so that none need be hashed at each start.
    pub stamp: String,
}

/// Where an install stands among those of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The name alone means this one, and so do its launcher and its stable paths.
    Current,
    /// Only a pin means this one.
    Beside,
}

/// The installs of one artifact: a folder for each archive, a receipt that names the current one,
/// and a receipt for each that is kept beside it.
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
            let installs = Self(entry.path());
            if installs.0.join(RECEIPT).exists() || !installs.receipts_beside().is_empty() {
                names.extend(entry.file_name().into_string());
            }
        }
        names.sort();
        Ok(names)
    }

    /// The layers of every install in `installs`, those that only a running program keeps too.
    pub fn layers_in_use(installs: &Path) -> Result<Vec<Layer>> {
        let mut layers = Vec::new();
        for entry in files::optional(fs::read_dir(installs))?.into_iter().flatten() {
            let folders = Self(entry?.path()).folders().unwrap_or_default();
            let bundles = folders.iter().filter_map(|folder| read_bundle(folder).ok());
            layers.extend(bundles.flat_map(|bundle| bundle.layers));
        }
        Ok(layers)
    }

    /// Keeps other installers of this artifact out. Fails if they could not keep all of the receipt.
    pub fn lock(&self) -> Result<FileLock> {
        let lock = FileLock::wait(&self.0.join(".lock"))?;
        match self.read_receipt() {
            Ok(Some(receipt)) => _ = receipt.whole()?,
            Err(newer @ Error::Refused(_)) => return Err(newer),
            // A damaged receipt is replaced, but not a file of the user's.
            Err(Error::Invalid(_)) if self.folders()?.is_empty() => {
                let receipt = self.0.join(RECEIPT);
                let fault = format!("{} is not the receipt of an install", receipt.display());
                return Err(Error::Invalid(format!("{fault}. Move it away.")));
            }
            Ok(None) | Err(_) => {}
        }
        Ok(lock)
    }

    pub fn downloads(&self) -> PathBuf {
        self.0.join("downloads")
    }

    /// Where `archive` is installed, or else where it is to be.
    pub fn folder(&self, archive: Digest) -> PathBuf {
        let name = archive.short();
        let is_its_folder =
            |folder: &PathBuf| digits_of(folder) == Some(&name) && folder.extension().is_none();
        let installed = self.entries().unwrap_or_default().into_iter().find(is_its_folder);
        installed.unwrap_or_else(|| self.0.join(padded_name(&self.0, &name)))
    }

    pub fn current(&self) -> Result<Option<Receipt>> {
        let mut receipt = self.read_receipt()?.map(|receipt| receipt.known);
        receipt.iter_mut().for_each(format::complete_receipt);
        Ok(receipt)
    }

    fn read_receipt(&self) -> Result<Option<Parsed<Receipt>>> {
        read_own_file(&self.0.join(RECEIPT), FORMAT, "Fetch the image again.")
    }

    fn receipt_beside(&self, archive: Digest) -> PathBuf {
        self.0.join(format!("{BESIDE}{}.json", archive.short()))
    }

    /// A file that only has the name of such a receipt is the user's.
    fn receipts_beside(&self) -> Vec<Receipt> {
        let read = |file: PathBuf| {
            file.file_name()?.to_str()?.strip_prefix(BESIDE)?;
            let receipt: Parsed<Receipt> = read_own_file(&file, FORMAT, "").ok()??;
            (file == self.receipt_beside(receipt.known.archive)).then_some(receipt.known)
        };
        let mut receipts: Vec<Receipt> =
            self.entries().unwrap_or_default().into_iter().filter_map(read).collect();
        receipts.sort_by_key(|receipt| Reverse((receipt.version.clone(), receipt.archive)));
        receipts
    }

    /// The current install, and then the others from the highest version down.
    pub fn all(&self) -> Result<Vec<(Place, Receipt)>> {
        let current = self.current()?.map(|receipt| (Place::Current, receipt));
        let beside = self.receipts_beside().into_iter().map(|receipt| (Place::Beside, receipt));
        Ok(current.into_iter().chain(beside).collect())
    }

    /// Puts `receipt` in its `place` in one step.
    pub fn commit(&self, place: Place, receipt: &Receipt) -> Result<()> {
        usage::prepare(&self.folder(receipt.archive))?;
        let file = match place {
            Place::Current => self.0.join(RECEIPT),
            Place::Beside => self.receipt_beside(receipt.archive),
        };
        let bytes = serde_json::to_vec(&Receipt { format: FORMAT, ..receipt.clone() });
        files::replace(&file, &bytes.expect("plain data"))?;
        self.tidy()
    }

    /// Gives up the install of `archive` that was kept beside the current one.
    pub fn release(&self, archive: Digest) -> Result<()> {
        fs::remove_file(self.receipt_beside(archive))?;
        self.tidy()
    }

    /// Removes the installs that have no receipt, and that nothing is running from.
    fn tidy(&self) -> Result<()> {
        let all = self.all()?;
        let kept: Vec<PathBuf> = all.iter().map(|(_, it)| self.folder(it.archive)).collect();
        for folder in self.folders()? {
            if !kept.contains(&folder) && Usage::of(&folder) == Usage::Unused {
                let _ = discard(&folder);
            }
        }
        self.remove_downloads()
    }

    /// The surest sign that a program is running from any of the installs.
    pub fn usage(&self) -> Result<Usage> {
        Ok(self.folders()?.iter().map(|folder| Usage::of(folder)).max().unwrap_or(Usage::Unused))
    }

    pub fn remove(&self) -> Result<()> {
        let mut folders = self.folders()?;
        // It may have lost the file by which an install is known.
        if let Ok(Some(receipt)) = self.current() {
            folders.push(self.folder(receipt.archive));
        }
        for folder in folders.iter().filter(|folder| folder.exists()) {
            discard(folder)?;
        }
        for receipt in self.receipts_beside() {
            fs::remove_file(self.receipt_beside(receipt.archive))?;
        }
        files::optional(fs::remove_file(self.0.join(RECEIPT)))?;
        self.remove_downloads()
    }

    /// Removes what is left of the downloads that broke off.
    fn remove_downloads(&self) -> Result<()> {
        for entry in files::optional(fs::read_dir(self.downloads()))?.into_iter().flatten() {
            let entry = entry?;
            let name = entry.file_name();
            let digits = name.to_str().and_then(|name| name.strip_suffix(".tar.gz.part"));
            let is_partial = digits.is_some_and(|digits| digits.parse::<Digest>().is_ok());
            if is_partial || name == DOWNLOAD_LOCK {
                fs::remove_file(entry.path())?;
            }
        }
        // It stays if it holds a file of the user's.
        let _ = fs::remove_dir(self.downloads());
        Ok(())
    }

    fn entries(&self) -> Result<Vec<PathBuf>> {
        fs::read_dir(&self.0)?.map(|entry| Ok(entry?.path())).collect()
    }

    /// The installs, and those that were being unpacked or removed. Any other folder is the user's.
    fn folders(&self) -> Result<Vec<PathBuf>> {
        let is_install = |folder: &PathBuf| match folder.extension() {
            Some(ending) => ending == UNPACKING || ending == REMOVING,
            None => read_bundle(folder).is_ok(),
        };
        let named = self.entries()?.into_iter().filter(|folder| digits_of(folder).is_some());
        Ok(named.filter(is_install).collect())
    }
}

/// The start of the archive's digest, if `folder` is named as an install is.
fn digits_of(folder: &Path) -> Option<&str> {
    let stem = folder.file_stem()?.to_str()?;
    let (digits, padding) = stem.split_once('-').unwrap_or((stem, ""));
    (files::is_id(digits) && padding.bytes().all(|byte| byte == b'0')).then_some(digits)
}

/// It is renamed first, so that a half-removed folder is never taken for an install.
fn discard(folder: &Path) -> std::io::Result<()> {
    let doomed = folder.with_extension(REMOVING);
    if folder != doomed {
        files::remove_tree(&doomed)?;
        fs::rename(folder, &doomed)?;
    }
    usage::forget(folder);
    fs::remove_dir_all(&doomed)
}
