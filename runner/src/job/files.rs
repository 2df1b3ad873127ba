//! Where a job gets its archives, and where it leaves its results.
//!
//! Results go to a folder on this machine, so that no server can fail a job that has finished.

use std::path::{Path, PathBuf};

use jlkiln_dist::archive::{self, Effort, Listing};
use jlkiln_dist::client::install;
use jlkiln_dist::files::Scratch;
use jlkiln_dist::signing::seal;
use jlkiln_dist::store::records::read_record;
use jlkiln_dist::store::{Body, Store, layout};
use jlkiln_matrix::Digest;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::record::{Record, StoredRecord};

use crate::inspect::secrets::Redactor;
use crate::{Context, Result};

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

    pub fn unpack_image(&self, archive: &Archive, folder: &Path) -> Result<()> {
        self.unpack(&layout::archive(archive.blob.sha256), archive, folder)
    }

    pub fn unpack_source(&self, archive: &Archive, folder: &Path) -> Result<()> {
        self.unpack(&layout::source(archive.blob.sha256), archive, folder)
    }

    /// Verifies and unpacks an archive, by the code that `fetch` uses.
    fn unpack(&self, key: &str, archive: &Archive, folder: &Path) -> Result<()> {
        let downloads = self.scratch.join("downloads");
        self.context.wait_out_outage(|| {
            let store = match self.published {
                _ if self.results.exists(key)? => &self.results,
                Some(published) if !self.staging.exists(key)? => published,
                _ => self.staging,
            };
            Ok(install::unpack_verified(store, key, archive, &downloads, folder, &|_| {})?)
        })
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
