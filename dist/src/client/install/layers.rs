//! The layers that a machine has unpacked.
//!
//! Each is kept once, and an install gets hard links to its files. So an install is a whole folder
//! of its own, which outlasts the layer.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fs_err as fs;
use jlkiln_matrix::Blob;
use jlkiln_matrix::digest::Layer;

use crate::archive::{self, Content, Listing, list_folder};
use crate::files::snapshot::Snapshot;
use crate::files::{self, FileLock};
use crate::{Refusal, Result};

/// In a layer's folder. It is written whenever the layer is wanted.
pub const USED_FILE: &str = "used";
const FILES: &str = "files";
/// In a layer's folder, once an install has had its files.
const LINKED_FILE: &str = "linked";
/// How long a layer waits for the `fetch` that broke off to be run again.
const RESUMABLE_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct LayerCache {
    pub folder: PathBuf,
    /// A depot of jlkiln's own, whose artifacts a layer may share.
    pub own_depot: Option<PathBuf>,
    /// Their artifacts are copied, since the user may change them.
    pub user_depots: Vec<PathBuf>,
}

/// How a file is given to another folder.
type Give = fn(&Path, &Path) -> io::Result<()>;

impl LayerCache {
    /// Waits until no other process is at work on `layer`.
    pub(super) fn open<'a>(&'a self, layer: &'a Layer) -> Result<Entry<'a>> {
        let folder = self.folder.join(layer.id().short());
        let lock = FileLock::wait(&folder.with_extension("lock"))?;
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(USED_FILE), "")?;
        Ok(Entry { cache: self, layer, folder, _lock: lock })
    }

    /// Removes every layer but those that are `in_use`, and those of a `fetch` that may be resumed.
    pub fn keep_only(&self, in_use: &[Layer]) -> Result<()> {
        let kept: HashSet<PathBuf> =
            in_use.iter().map(|layer| self.folder.join(layer.id().short())).collect();
        for folder in self.entries().filter(|folder| !kept.contains(folder)) {
            let Ok(used) = folder.join(USED_FILE).metadata().and_then(|it| it.modified()) else {
                continue;
            };
            let is_stale = used.elapsed().is_ok_and(|age| age > RESUMABLE_FOR);
            if (is_stale || folder.join(LINKED_FILE).exists())
                && let Some(_unused) = FileLock::try_take(&folder.with_extension("lock"))?
            {
                files::remove_tree(&folder.join(FILES))?;
                files::remove_tree(&folder)?;
            }
        }
        Ok(())
    }

    fn entries(&self) -> impl Iterator<Item = PathBuf> {
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let named = entries.filter(|entry| entry.file_name().to_str().is_some_and(files::is_id));
        named.map(|entry| entry.path())
    }

    /// The folders that may have the artifact `hash`. Another layer has it if that was packed with
    /// other settings.
    fn copies_of(&self, hash: &str) -> Vec<(PathBuf, Give)> {
        let own = self.entries().map(|entry| entry.join(FILES).join("depot"));
        let own = own.chain(self.own_depot.clone()).map(|it| (it, files::link_or_copy as Give));
        let copy: Give = |source, target| fs::copy(source, target).map(drop);
        let depots = own.chain(self.user_depots.iter().map(|depot| (depot.clone(), copy)));
        depots.map(|(depot, give)| (depot.join("artifacts").join(hash), give)).collect()
    }
}

/// One layer's folder, which no other process changes meanwhile.
pub(super) struct Entry<'a> {
    cache: &'a LayerCache,
    layer: &'a Layer,
    folder: PathBuf,
    _lock: FileLock,
}

impl Entry<'_> {
    fn files(&self) -> PathBuf {
        self.folder.join(FILES)
    }

    fn snapshot_file(&self) -> PathBuf {
        self.folder.join("snapshot.json")
    }

    /// A program may have written to its install. The files are read only if they look changed.
    pub fn is_whole(&self) -> Result<bool> {
        if !self.files().exists() {
            return Ok(false);
        }
        let now = Snapshot::of(&self.files())?;
        if Snapshot::read(&self.snapshot_file()).as_ref() == Some(&now) {
            return Ok(true);
        }
        let is_whole = self.has_right_files(&self.files())?;
        if is_whole {
            now.write(&self.snapshot_file())?;
        }
        Ok(is_whole)
    }

    fn has_right_files(&self, folder: &Path) -> Result<bool> {
        Ok(archive::tree_sha1(&listing_of("", folder)?)? == self.layer.tree_sha1)
    }

    /// Whether it is whole, or could be made so from files that this machine has.
    pub fn complete_locally(&self) -> Result<bool> {
        if self.is_whole()? {
            return Ok(true);
        }
        let is_hash = |hash: &&String| hash.bytes().all(|digit| digit.is_ascii_hexdigit());
        let Some(hash) = self.layer.artifact.as_ref().filter(is_hash) else { return Ok(false) };
        for (copy, give) in self.cache.copies_of(hash) {
            let Ok(listing) = listing_of(&format!("depot/artifacts/{hash}"), &copy) else {
                continue;
            };
            if listing.values().map(Content::size).sum::<u64>() != self.layer.unpacked_size {
                continue;
            }
            let taken = self.replace_files(|draft| {
                place(&listing, draft, give)?;
                match self.has_right_files(draft)? {
                    true => Ok(()),
                    false => Err(io::Error::other("it was changed").into()),
                }
            });
            match taken {
                Ok(()) => return Ok(true),
                Err(error) => tracing::debug!(copy = %copy.display(), %error, "not taken"),
            }
        }
        Ok(false)
    }

    /// `download` brings one part to a file, and verifies it.
    pub fn fill(&self, download: impl Fn(Blob, &Path) -> Result<()>) -> Result<()> {
        let downloads = self.folder.join("downloads");
        let mut whole: Box<dyn Read> = Box::new(io::empty());
        for part in &self.layer.parts {
            let file = downloads.join(archive::layer_file(part.sha256));
            if files::hash_file(&file).ok() != Some(*part) {
                download(*part, &file)?;
            }
            whole = Box::new(whole.chain(fs::File::open(file)?));
        }
        let size = self.layer.unpacked_size;
        let unpacked = self.replace_files(|draft| archive::unpack(whole, draft, size));
        files::remove_tree(&downloads)?;
        unpacked
    }

    fn replace_files(&self, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        files::remove(&self.snapshot_file())?;
        files::fill_then_rename(
            &self.folder.join("draft"),
            &self.files(),
            |draft| -> Result<()> {
                fill(draft)?;
                Ok(files::remove_tree(&self.files())?)
            },
        )?;
        Ok(Snapshot::of(&self.files())?.write(&self.snapshot_file())?)
    }

    pub fn link_into(&self, install: &Path) -> Result<()> {
        place(&listing_of("", &self.files())?, install, files::link_or_copy)?;
        Ok(fs::write(self.folder.join(LINKED_FILE), "")?)
    }
}

fn listing_of(prefix: &str, folder: &Path) -> io::Result<Listing> {
    let mut listing = Listing::new();
    list_folder(&mut listing, prefix, folder)?;
    Ok(listing)
}

/// Adds the entries of `listing` to `folder`. It replaces nothing, and follows no link.
fn place(listing: &Listing, folder: &Path, give: Give) -> Result<()> {
    for (path, content) in listing {
        let target = folder.join(path);
        let mut parents = Path::new(path).ancestors().skip(1);
        if target.symlink_metadata().is_ok() || parents.any(|it| folder.join(it).is_symlink()) {
            let reason = format!("{path} of a layer has other entries in its place");
            return Err(Refusal::UnsafeArchive(reason).into());
        }
        fs::create_dir_all(target.with_file_name(""))?;
        match content {
            Content::File(file) => give(file, &target)?,
            Content::Link(link) => files::link(Path::new(link), &target)?,
            Content::EmptyFolder => fs::create_dir(&target)?,
            Content::Bytes(_) | Content::Script(_) => unreachable!("it was read from a folder"),
        }
    }
    Ok(())
}
