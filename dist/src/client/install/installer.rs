//! From an image's archive and layers in a store to a folder that holds all of its files.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use fs_err as fs;
use jlkiln_matrix::Blob;
use jlkiln_matrix::digest::{Archive, Layer};
use rayon::prelude::*;

use super::{LayerCache, UNPACKING, read_bundle};
use crate::store::{Store, layout};
use crate::{Refusal, Result, archive, files};

/// How many downloads run at once.
const TRANSFERS: usize = 4;

pub struct Installer<'a> {
    /// The store that has the object of this key.
    pub holder: &'a (dyn Fn(&str) -> Result<&'a Store> + Sync),
    pub layers: &'a LayerCache,
    /// The folder for the archive while it arrives.
    pub downloads: &'a Path,
    /// It gets the bytes that have arrived, and those that are wanted. The first call has none.
    pub progress: &'a (dyn Fn(u64, u64) + Sync),
}

/// Adds up the transfers of one image.
struct Tally {
    wanted: u64,
    arrived: AtomicU64,
    /// Without what an earlier process had brought.
    transferred: AtomicU64,
}

impl Installer<'_> {
    /// Downloads what this machine lacks of `image`, and returns the bytes that this has taken.
    /// Nothing is unpacked before it is verified, and `folder` appears whole or not at all.
    pub fn install(&self, image: &Archive, folder: &Path) -> Result<u64> {
        let mut missing = Vec::new();
        for layer in &image.layers {
            if !self.layers.open(layer)?.complete_locally()? {
                missing.push(layer);
            }
        }
        let wanted = image.blob.size + missing.iter().map(|layer| layer.size()).sum::<u64>();
        let tally = &Tally { wanted, arrived: 0.into(), transferred: 0.into() };
        (self.progress)(0, wanted);

        files::fill_then_rename(&folder.with_added_extension(UNPACKING), folder, |draft| {
            let threads = rayon::ThreadPoolBuilder::new().num_threads(TRANSFERS).build();
            let (own, shared) = threads.map_err(std::io::Error::other)?.join(
                || self.unpack_archive(image, draft, tally),
                || {
                    let missing = missing.par_iter().with_max_len(1);
                    missing.try_for_each(|layer| self.obtain(layer, None, tally))
                },
            );
            own.and(shared)?;
            require_same_layers(image, draft)?;
            // The layers come last, so that nothing is written to a file that others share.
            image.layers.iter().try_for_each(|layer| self.obtain(layer, Some(draft), tally))
        })?;
        Ok(tally.transferred.load(Ordering::Relaxed))
    }

    fn unpack_archive(&self, image: &Archive, folder: &Path, tally: &Tally) -> Result<()> {
        let key = layout::archive(image.blob.sha256);
        let file = self.downloads.join(format!("{}.tar.gz", image.blob.sha256));
        self.download(&key, image.blob, &file, tally)?;
        unpack_and_remove(&file, folder, image)
    }

    /// Makes sure that the cache has `layer`, and gives its files to `install`.
    fn obtain(&self, layer: &Layer, install: Option<&Path>, tally: &Tally) -> Result<()> {
        let entry = self.layers.open(layer)?;
        if !entry.is_whole()? {
            entry
                .fill(|part, file| self.download(&layout::layer(part.sha256), part, file, tally))?;
        }
        install.map_or(Ok(()), |install| entry.link_into(install))
    }

    fn download(&self, key: &str, blob: Blob, file: &Path, tally: &Tally) -> Result<()> {
        let counted = AtomicU64::new(0);
        let progress = |size: u64| {
            let more = size.saturating_sub(counted.fetch_max(size, Ordering::Relaxed));
            (self.progress)(tally.arrived.fetch_add(more, Ordering::Relaxed) + more, tally.wanted);
        };
        let transferred = (self.holder)(key)?.download(key, blob, file, &progress)?;
        tally.transferred.fetch_add(transferred, Ordering::Relaxed);
        Ok(())
    }
}

/// The archive's digest must stand for the whole image, so the archive names its layers too.
fn require_same_layers(image: &Archive, folder: &Path) -> Result<()> {
    if read_bundle(folder)?.layers != image.layers {
        let reason = "it names other layers than its record does".into();
        return Err(Refusal::UnsafeArchive(reason).into());
    }
    Ok(())
}

/// For an archive that has no layers, such as a job's sources. It is downloaded into `downloads`,
/// verified, and only then unpacked. `folder` appears whole or not at all.
pub fn unpack_verified(
    store: &Store,
    key: &str,
    archive: &Archive,
    downloads: &Path,
    folder: &Path,
) -> Result<()> {
    let file = downloads.join(format!("{}.tar.gz", archive.blob.sha256));
    store.download(key, archive.blob, &file, &|_| {})?;
    files::fill_then_rename(&folder.with_added_extension(UNPACKING), folder, |draft| {
        unpack_and_remove(&file, draft, archive)
    })
}

fn unpack_and_remove(file: &Path, folder: &Path, archive: &Archive) -> Result<()> {
    let unpacked = archive::unpack(fs::File::open(file)?, folder, archive.unpacked_size);
    fs::remove_file(file)?;
    unpacked
}
