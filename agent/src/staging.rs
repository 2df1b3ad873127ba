//! Where jobs find their archives and leave their results, unsigned.

use std::path::Path;
use std::time::Duration;

use jlkiln_dist::archive::{self, Listing};
use jlkiln_dist::client::read_record;
use jlkiln_dist::files::{Scratch, random_id};
use jlkiln_dist::store::{Body, Store, layout};
use jlkiln_dist::{Refusal, index, install};
use jlkiln_matrix::Digest;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::job::{Job, JobId};
use jlkiln_matrix::order::{Answer, Order};
use jlkiln_matrix::record::Record;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Context, Error, Result, wire};

/// Everything in a shared store is under this folder, so that a sweep can reach nothing else.
const FOLDER: &str = "staging-v1";
const MAX_DOCUMENT_SIZE: u64 = 256 << 20;
/// Longer than GitHub lets a self-hosted job run.
pub(crate) const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Staging<'a> {
    pub store: Store,
    /// Holds the results of earlier runs.
    published: Option<&'a Store>,
    pub scratch: Scratch,
}

fn answer_key(order: Digest, job: JobId) -> String {
    format!("answers/{order}-{job}.json")
}

impl<'a> Staging<'a> {
    /// Staging for one run on one machine.
    pub fn temporary(context: &Context, published: Option<&'a Store>) -> Result<Self> {
        let scratch = context.home.scratch()?;
        Ok(Self { store: Store::folder(&scratch.join("staging"))?, published, scratch })
    }

    /// Staging that the machines of a farm share.
    pub fn shared(context: &Context, location: &str, published: Option<&'a Store>) -> Result<Self> {
        let parent = Store::open(location)?;
        Ok(Self { store: Store::open(&format!("{parent}/{FOLDER}"))?, published, scratch: context.home.scratch()? })
    }

    fn holder(&self, key: &str) -> Result<&Store> {
        Ok(match self.published {
            Some(published) if !self.store.exists(key)? => published,
            _ => &self.store,
        })
    }

    pub fn record(&self, digest: Digest) -> Result<Record> {
        Ok(read_record(self.holder(&layout::record(digest))?, digest)?)
    }

    /// Whether the archive of `record` is still there. In a folder, where that is cheap, it must be whole too.
    pub(crate) fn holds_image(&self, record: &Record) -> bool {
        let (Some(image), Some(store)) = (&record.image, self.published) else { return false };
        let (blob, key) = (image.archive.blob, layout::archive(image.archive.blob.sha256));
        if store.local_path().is_some() {
            store.verify(&key, blob).is_ok()
        } else {
            store.exists(&key).unwrap_or(false)
        }
    }

    /// Copies a published build here, for machines that can read nothing else.
    pub(crate) fn bring(&self, build: Digest) -> Result<()> {
        let Some((published, image)) = self.published.zip(self.record(build)?.image) else { return Ok(()) };
        let (key, copy) = (layout::archive(image.archive.blob.sha256), self.scratch.join("copies").join(random_id()));
        published.download(&key, image.archive.blob, &copy, &|_| {})?;
        self.store.put_moving(&key, &copy)?;
        let key = layout::record(build);
        Ok(self.store.put(&key, Body::Bytes(&published.get_exact(&key, build, MAX_DOCUMENT_SIZE)?))?)
    }

    /// Frees the room that results take, once they are published.
    pub(crate) fn clear(&self) -> Result<()> {
        Ok(self.store.local_path().map_or(Ok(()), jlkiln_dist::files::remove_tree)?)
    }

    /// Deletes what no order can still need.
    pub(crate) fn sweep(&self) -> Result<()> {
        let oldest = index::now() - LIFETIME;
        let objects = self.store.list("")?;
        Ok(objects.iter().filter(|object| object.modified < oldest).try_for_each(|old| self.store.delete(&old.key))?)
    }

    pub(crate) fn put_archive(&self, listing: &Listing, key_of: fn(Digest) -> String) -> Result<Archive> {
        let file = self.scratch.join(&random_id());
        let archive = archive::pack(listing, &file)?;
        self.store.put_moving(&key_of(archive.blob.sha256), &file)?;
        Ok(archive)
    }

    /// Verifies and unpacks an archive, by the code that `fetch` uses.
    pub(crate) fn unpack(&self, key_of: fn(Digest) -> String, archive: &Archive, folder: &Path) -> Result<()> {
        let key = key_of(archive.blob.sha256);
        let downloads = self.scratch.join(&random_id());
        Ok(install::unpack_verified(self.holder(&key)?, &key, archive, &downloads, folder, &|_| {})?)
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
            Err(jlkiln_dist::Error::Refused(Refusal::Missing { .. })) => "is not in",
            Err(jlkiln_dist::Error::Refused(Refusal::Changed { .. })) => "was changed in",
            Err(other) => return Err(other.into()),
        };
        Err(Error::Refused(format!(
            "the {kind} {} {fault} {}. Every machine must name the same staging store, and be allowed to read it.",
            digest.short(),
            self.store
        )))
    }

    /// Returns the order's id.
    pub(crate) fn put_order(&self, order: &Order) -> Result<Digest> {
        self.put_document("order", order)
    }

    pub fn order(&self, id: Digest) -> Result<Order> {
        self.document("order", id)
    }

    pub(crate) fn put_job(&self, job: &Job) -> Result<Digest> {
        self.put_document("job", job)
    }

    pub(crate) fn job(&self, digest: Digest) -> Result<Job> {
        self.document("job", digest)
    }

    pub(crate) fn put_answer(&self, order: Digest, job: JobId, answer: &Answer) -> Result<()> {
        Ok(self.store.put(&answer_key(order, job), Body::Bytes(&wire::encode(answer)))?)
    }

    pub(crate) fn answer(&self, order: Digest, job: JobId) -> Result<Answer> {
        let key = answer_key(order, job);
        Ok(match self.store.get(&key, MAX_DOCUMENT_SIZE)? {
            Some((bytes, _)) => wire::decode(&key, &bytes).unwrap_or_else(|error| Answer::Broken(error.to_string())),
            None => Answer::Untested("no machine finished it".into()),
        })
    }
}
