//! Where a job gets its archives, and where it leaves its results.
//!
//! Results go to a folder on this machine, so that no server can fail a job that has finished.

use std::path::{Path, PathBuf};

use jlkiln_dist::archive::{self, Effort, Listing};
use jlkiln_dist::client::install::{self, Installer, LayerCache};
use jlkiln_dist::files::{self, Scratch};
use jlkiln_dist::signing::seal;
use jlkiln_dist::store::records::read_record;
use jlkiln_dist::store::{Body, Store, layout};
use jlkiln_matrix::digest::{Archive, Layer};
use jlkiln_matrix::record::{Record, StoredRecord};
use jlkiln_matrix::{Blob, Digest};

use crate::inspect::secrets::Redactor;
use crate::{Context, Result, pkg};

pub struct JobFiles<'a> {
    context: &'a Context,
    /// Searched for an archive before `published`, but after the job's own results.
    staging: &'a Store,
    published: Option<&'a Store>,
    /// It has a store's layout, and goes when this is dropped.
    pub results: Store,
    scratch: Scratch,
}

impl<'a> JobFiles<'a> {
    pub fn new(
        context: &'a Context,
        staging: &'a Store,
        published: Option<&'a Store>,
    ) -> Result<Self> {
        let scratch = context.home.scratch()?;
        let results = Store::folder(&scratch.join("results"))?;
        Ok(Self { context, staging, published, results, scratch })
    }

    pub fn results_folder(&self) -> PathBuf {
        self.scratch.join("results")
    }

    /// Verifies and installs an image, by the code that `fetch` uses.
    pub fn unpack_image(&self, archive: &Archive, folder: &Path) -> Result<()> {
        let home = &self.context.home;
        let installer = Installer {
            holder: &|key| self.holder(key),
            layers: &LayerCache {
                folder: home.checked_layers(),
                own_depot: Some(home.depot()),
                user_depots: pkg::user_depots(),
            },
            downloads: &self.scratch.join("downloads"),
            progress: &|_, _| {},
        };
        self.context.wait_out_outage(|| Ok(installer.install(archive, folder).map(drop)?))
    }

    pub fn unpack_source(&self, archive: &Archive, folder: &Path) -> Result<()> {
        let key = layout::source(archive.blob.sha256);
        let downloads = self.scratch.join("downloads");
        self.context.wait_out_outage(|| {
            Ok(install::unpack_verified(self.holder(&key)?, &key, archive, &downloads, folder)?)
        })
    }

    fn holder(&self, key: &str) -> jlkiln_dist::Result<&Store> {
        Ok(match self.published {
            _ if self.results.exists(key)? => &self.results,
            Some(published) if !self.staging.exists(key)? => published,
            _ => self.staging,
        })
    }

    /// Whether the published store has all of `layer`. One that cannot be asked does not.
    pub fn is_published(&self, layer: &Layer) -> bool {
        let has = |store: &Store, part: &Blob| store.holds(&layout::layer(part.sha256), *part);
        self.published
            .is_some_and(|store| layer.parts.iter().all(|it| has(store, it).unwrap_or(false)))
    }

    /// Adds a part of a layer to the results. `file` stays, and must never change.
    pub fn put_part(&self, part: Blob, file: &Path) -> Result<()> {
        let place = self.results_folder().join(layout::layer(part.sha256));
        files::remove(&place)?;
        fs_err::create_dir_all(place.with_file_name(""))?;
        Ok(files::link_or_copy(file, &place)?)
    }

    pub fn put_image(&self, listing: &Listing, effort: Effort) -> Result<Archive> {
        self.put(listing, effort, layout::archive)
    }

    /// For what a later build may take as an input.
    pub fn put_source(&self, listing: &Listing) -> Result<Archive> {
        self.put(listing, Effort::Usual, layout::source)
    }

    fn put(
        &self,
        listing: &Listing,
        effort: Effort,
        key_of: fn(Digest) -> String,
    ) -> Result<Archive> {
        let file = self.scratch.join("packed.tar.gz");
        let archive = archive::pack(effort, listing, &file)?;
        self.results.put_moving(&key_of(archive.blob.sha256), &file)?;
        Ok(archive)
    }

    /// Returns the record as it is stored, which is without secrets.
    pub fn put_record(&self, mut record: Record, log: &str) -> Result<StoredRecord> {
        if record.image.is_some() && record.build_job().is_some_and(|it| it.options.second_opinion)
        {
            let clean = Redactor::clean_json(&record.to_bytes());
            record = serde_json::from_slice(&clean).map_err(std::io::Error::other)?;
            record.seal = Some(seal::sign(&record, &self.context.home.builder_key()?));
        }
        let bytes = Redactor::clean_json(&record.to_bytes());
        let digest = Digest::of(&bytes);
        self.results.put(&layout::log(record.log.sha256), Body::Bytes(log.as_bytes()))?;
        self.results.put(&layout::record(digest), Body::Bytes(&bytes))?;
        Ok(StoredRecord { digest, record: read_record(&self.results, digest)? })
    }
}
