//! The store in which jobs find their files and leave their results, unsigned.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use jlkiln_dist::archive::{self, Digests, Listing};
use jlkiln_dist::files::{self, Scratch, random_id};
use jlkiln_dist::store::records::{MAX_RECORD_SIZE, read_record};
use jlkiln_dist::store::{Body, Listed, Store, layout};
use jlkiln_dist::{Error as StoreError, Refusal, index};
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::order::{Answer, Order};
use jlkiln_matrix::record::job::{Job, JobId};
use jlkiln_matrix::record::{Record, StoredRecord};
use jlkiln_matrix::{Blob, Digest};
use jlkiln_runner::job::JobFiles;
use jlkiln_runner::{Context, Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::wire;

const MAX_DOCUMENT_SIZE: u64 = 256 << 20;
/// Longer than GitHub lets a self-hosted job run.
pub(crate) const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Staging<'a> {
    pub store: Store,
    /// Holds the results of earlier runs.
    pub published: Option<&'a Store>,
    pub scratch: Scratch,
    /// Gets a copy of each result and answer, for a staging folder that is carried from machine to
    /// machine.
    copies: Option<Store>,
}

fn answer_key(order: Digest, job: JobId) -> String {
    format!("answers/{order}-{job}.json")
}

fn time_key(order: Digest) -> String {
    format!("times/{order}.json")
}

impl<'a> Staging<'a> {
    /// Staging for one run on one machine.
    pub fn temporary(context: &Context, published: Option<&'a Store>) -> Result<Self> {
        let scratch = context.home.scratch()?;
        let store = Store::folder(&scratch.join("staging"))?;
        Ok(Self { store, published, scratch, copies: None })
    }

    /// Staging that the machines of a farm share.
    pub fn shared(context: &Context, location: &str, published: Option<&'a Store>) -> Result<Self> {
        let parent = context.open_store(location)?;
        if parent.is_always_public() {
            return Err(Error::Usage(format!(
                "staging must be private, and anyone can read {parent}. \
                 Name a folder or an s3:// address."
            )));
        }
        let store = context.open_store(&format!("{parent}/{}", layout::STAGING))?;
        Ok(Self { store, published, scratch: context.home.scratch()?, copies: None })
    }

    /// From now on, what this machine adds also goes to `folder`, in the same layout.
    pub fn copy_results_to(&mut self, folder: &Path) -> Result<()> {
        self.copies = Some(Store::folder(&folder.join(layout::STAGING))?);
        Ok(())
    }

    pub(super) fn is_temporary(&self) -> bool {
        self.store.local_path().is_some_and(|folder| folder.starts_with(self.scratch.join("")))
    }

    /// A job's view of this store.
    pub(super) fn job_files(&'a self, context: &'a Context) -> Result<JobFiles<'a>> {
        JobFiles::new(context, &self.store, self.published)
    }

    /// Moves a job's results here. A store that is away is waited for.
    pub(super) fn receive(
        &self,
        context: &Context,
        files: &JobFiles<'_>,
        record: &Record,
    ) -> Result<()> {
        let is_forced = record.build_job().is_some_and(|job| job.fresh);
        let mut published = BTreeSet::new();
        let mut staged = BTreeSet::new();
        let layers = record.image.iter().flat_map(|image| &image.archive.layers);
        for layer in layers.filter(|_| !is_forced && !self.is_temporary()) {
            let parts = layer.parts.iter().map(|part| (layout::layer(part.sha256), *part));
            if files.is_published(layer) {
                published.extend(parts.map(|(key, _)| key));
            } else {
                let held =
                    parts.filter(|(key, part)| self.store.holds(key, *part).unwrap_or(false));
                staged.extend(held.map(|(key, _)| key));
            }
        }
        for Listed { key, .. } in files.results.list("")? {
            let file = files.results_folder().join(&key);
            if published.contains(&key) {
                continue;
            }
            if let Some(copies) = &self.copies {
                let twin = self.scratch.join(&random_id());
                files::link_or_copy(&file, &twin)?;
                copies.put_moving(&key, &twin)?;
            }
            if !staged.contains(&key) {
                context.wait_out_outage(|| Ok(self.store.put_moving(&key, &file)?))?;
            }
        }
        Ok(())
    }

    /// A record from here, or else from the published store.
    pub fn record(&self, digest: Digest) -> Result<Record> {
        let store = match self.published {
            Some(published) if !self.store.exists(&layout::record(digest))? => published,
            _ => &self.store,
        };
        Ok(read_record(store, digest)?)
    }

    pub(super) fn stored_record(&self, digest: Digest) -> Result<StoredRecord> {
        Ok(StoredRecord { digest, record: self.record(digest)? })
    }

    /// Whether the image of `record` is still published and, as far as the store tells, whole.
    pub(super) fn has_image(&self, record: &Record) -> bool {
        let (Some(image), Some(store)) = (&record.image, self.published) else { return false };
        layout::files_of(&image.archive).all(|(key, blob)| store.holds(&key, blob).unwrap_or(false))
    }

    /// Copies a published record here, with its image, for machines that can read nothing else.
    pub(super) fn copy_published(&self, digest: Digest) -> Result<()> {
        let Some(published) = self.published else { return Ok(()) };
        let image = read_record(published, digest)?.image;
        for (key, blob) in image.iter().flat_map(|image| layout::files_of(&image.archive)) {
            if !(key.starts_with(layout::LAYERS) && self.store.holds(&key, blob)?) {
                self.copy_object(&key, blob)?;
            }
        }
        let key = layout::record(digest);
        let bytes = published.get_exact(&key, digest, MAX_RECORD_SIZE)?;
        Ok(self.store.put(&key, Body::Bytes(&bytes))?)
    }

    /// Whether `source` is published, and whole.
    pub(super) fn has_source(&self, source: &Archive) -> bool {
        let key = layout::source(source.blob.sha256);
        self.published.is_some_and(|store| store.verify(&key, source.blob).is_ok())
    }

    pub(super) fn copy_published_source(&self, source: &Archive) -> Result<()> {
        self.copy_object(&layout::source(source.blob.sha256), source.blob)
    }

    fn copy_object(&self, key: &str, blob: Blob) -> Result<()> {
        let Some(published) = self.published else { return Ok(()) };
        let copy = self.scratch.join("copies").join(random_id());
        published.download(key, blob, &copy, &|_| {})?;
        Ok(self.store.put_moving(key, &copy)?)
    }

    /// Deletes what no order can still need.
    pub(super) fn sweep(&self) -> Result<()> {
        let oldest = index::now() - LIFETIME;
        let (old, recent): (Vec<Listed>, Vec<Listed>) =
            self.store.list("")?.into_iter().partition(|object| object.modified < oldest);
        let has_old_layers = old.iter().any(|object| object.key.starts_with(layout::LAYERS));
        let shared = if has_old_layers { self.layers_of(&recent)? } else { BTreeSet::new() };
        for object in old {
            if !shared.contains(&object.key) && self.is_own(&object)? {
                self.store.delete(&object.key)?;
            }
        }
        Ok(())
    }

    /// The keys of the layers of the records among `objects`. An earlier build may have staged them.
    fn layers_of(&self, objects: &[Listed]) -> Result<BTreeSet<String>> {
        let mut keys = BTreeSet::new();
        let records = objects.iter().filter(|object| object.key.starts_with(layout::RECORDS));
        for digest in records.filter_map(|object| layout::digest_in(&object.key)) {
            let record = match read_record(&self.store, digest) {
                Err(StoreError::Refused(_)) => continue,
                other => other?,
            };
            let parts = record.image.iter().flat_map(|image| image.archive.parts());
            keys.extend(parts.map(|part| layout::layer(part.sha256)));
        }
        Ok(keys)
    }

    /// Whether jlkiln staged `object`. Nearly all that it stages is named by its own digest.
    fn is_own(&self, object: &Listed) -> Result<bool> {
        /// To read a larger one would take long, so its name must do.
        const MAX_READ: u64 = 1 << 20;
        let Some((folder, name)) = object.key.split_once('/') else { return Ok(false) };
        let digest = name.get(..64).and_then(|digits| digits.parse::<Digest>().ok());
        let Some(digest) = digest else { return Ok(files::is_draft(&object.key)) };
        if object.size > MAX_READ {
            return Ok(true);
        }
        let Some((bytes, _)) = self.store.get(&object.key, MAX_READ)? else { return Ok(false) };
        Ok(match folder {
            "answers" => wire::decode::<Answer>(&object.key, &bytes).is_ok(),
            "times" => wire::decode::<Timestamp>(&object.key, &bytes).is_ok(),
            _ => Digest::of(&bytes) == digest,
        })
    }

    pub(super) fn put_source(&self, listing: &Listing) -> Result<(Archive, Digests)> {
        let file = self.scratch.join(&random_id());
        let (archive, digests) = archive::pack_and_hash(listing, &file)?;
        self.store.put_moving(&layout::source(archive.blob.sha256), &file)?;
        Ok((archive, digests))
    }

    fn put_document(&self, kind: &str, content: &impl Serialize) -> Result<Digest> {
        let bytes = wire::encode(content);
        let digest = Digest::of(&bytes);
        self.store.put(&format!("{kind}s/{digest}.json"), Body::Bytes(&bytes))?;
        Ok(digest)
    }

    fn document<T: DeserializeOwned>(&self, kind: &str, digest: Digest) -> Result<T> {
        let key = format!("{kind}s/{digest}.json");
        let fault = match self.store.get_exact(&key, digest, MAX_DOCUMENT_SIZE) {
            Ok(bytes) => return wire::decode(&key, &bytes),
            Err(StoreError::Refused(Refusal::Missing { .. })) => "is not in",
            Err(StoreError::Refused(Refusal::Changed { .. })) => "was changed in",
            Err(other) => return Err(other.into()),
        };
        Err(Error::Refused(format!(
            "the {kind} {} {fault} {}. \
             Every machine must name the same staging store, and be allowed to read it.",
            digest.short(),
            self.store
        )))
    }

    /// Returns the order's id.
    pub(super) fn put_order(&self, order: &Order) -> Result<Digest> {
        let id = self.put_document("order", order)?;
        // A folder's files get new times when it is carried to another machine.
        if self.store.local_path().is_some()
            && let Some(time) = self.listed_order_time(id)?
        {
            self.store.put(&time_key(id), Body::Bytes(&wire::encode(&time)))?;
        }
        Ok(id)
    }

    pub fn order(&self, id: Digest) -> Result<Order> {
        self.document("order", id)
    }

    /// When the order was last staged, by the store's clock. `None` if the store does not say.
    pub(super) fn order_time(&self, id: Digest) -> Result<Option<Timestamp>> {
        match self.store.get(&time_key(id), MAX_DOCUMENT_SIZE)? {
            Some((bytes, _)) => wire::decode(&time_key(id), &bytes).map(Some),
            None => self.listed_order_time(id),
        }
    }

    fn listed_order_time(&self, id: Digest) -> Result<Option<Timestamp>> {
        let key = format!("orders/{id}.json");
        match self.store.list("orders/") {
            Ok(orders) => Ok(orders.into_iter().find(|it| it.key == key).map(|it| it.modified)),
            Err(error) if error.is_transient() => Err(error.into()),
            Err(_) => Ok(None),
        }
    }

    pub(crate) fn put_job(&self, job: &Job) -> Result<Digest> {
        self.put_document("job", job)
    }

    pub(crate) fn job(&self, digest: Digest) -> Result<Job> {
        self.document("job", digest)
    }

    pub(super) fn put_answer(&self, order: Digest, job: JobId, answer: &Answer) -> Result<()> {
        for store in self.copies.iter().chain([&self.store]) {
            store.put(&answer_key(order, job), Body::Bytes(&wire::encode(answer)))?;
        }
        Ok(())
    }

    pub(super) fn answer(&self, order: Digest, job: JobId) -> Result<Option<Answer>> {
        let key = answer_key(order, job);
        let Some((bytes, _)) = self.store.get(&key, MAX_DOCUMENT_SIZE)? else { return Ok(None) };
        let damaged = |error: Error| Answer::Broken(error.to_string());
        Ok(Some(wire::decode(&key, &bytes).unwrap_or_else(damaged)))
    }
}
