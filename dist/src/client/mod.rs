//! Reading a store without trusting it.

pub mod install;
mod seen;

use std::collections::HashSet;
use std::path::Path;

use jiff::Timestamp;
use jlkiln_matrix::Digest;
use jlkiln_matrix::record::Record;

use self::seen::SeenStores;
use crate::files::FileLock;
use crate::index::Index;
use crate::index::objects::{self, Object};
use crate::signing::keys::PublicKey;
use crate::signing::provenance;
use crate::store::records::{MAX_LOG_SIZE, read_record};
use crate::store::{Store, layout, no_index};
use crate::{Error, Refusal, Result, format};

/// The key that this machine last saw sign the store at `location`.
pub fn remembered_key(location: &str, memory_file: &Path) -> Result<Option<PublicKey>> {
    Ok(SeenStores::read(memory_file)?.sole_key_at(location))
}

/// A store whose index is signed, current, and the one that was expected.
pub struct Client<'a> {
    pub store: &'a Store,
    pub index: Index,
    /// The keys from the trusted one to the one that signed.
    pub keys: Vec<PublicKey>,
}

impl<'a> Client<'a> {
    /// `store_id` overrides the id that `memory_file` holds for this location.
    pub fn open(
        store: &'a Store,
        key: &PublicKey,
        store_id: Option<&str>,
        memory_file: &Path,
    ) -> Result<Self> {
        // No lock is held while the store is read, so one that hangs keeps no other waiting.
        let mut seen_before = SeenStores::read(memory_file)?;
        let signed = Index::read(store, key)?.ok_or_else(|| no_index(store))?;
        seen_before.visit(store, &signed, store_id)?;
        if signed.index.expires < Timestamp::now() {
            return Err(Refusal::Expired(signed.index.expires).into());
        }
        let _lock = FileLock::wait(&memory_file.with_extension("lock"))?;
        let mut seen = SeenStores::read(memory_file)?;
        // If this fails, another process has meanwhile seen a newer index, and noted it.
        if seen.visit(store, &signed, store_id).is_ok() {
            seen.write(memory_file)?;
        }
        Ok(Self { store, index: signed.index, keys: signed.keys })
    }

    /// The index, with the version of each image of the artifact `name`.
    pub fn index_with_versions(&self, name: &str) -> Result<Index> {
        let mut index = self.index.clone();
        let builds = index.builds.iter_mut();
        let named = builds.filter(|build| build.target.artifact.eq_ignore_ascii_case(name));
        format::complete_builds(self.store, named)?;
        Ok(index)
    }

    /// Reads every object that the index lists. Returns how many there are, and what is wrong with
    /// them.
    pub fn verify_all(&self) -> Result<(usize, Vec<Refusal>)> {
        let mut done = HashSet::new();
        let mut faults = Vec::new();
        for object in objects::needed(&self.index) {
            if !done.insert(object.key()) {
                continue;
            }
            match self.verify(object) {
                Err(Error::Refused(refusal)) => faults.push(refusal),
                other => other?,
            }
        }
        Ok((done.len(), faults))
    }

    fn verify(&self, object: Object) -> Result<()> {
        let (store, key) = (self.store, object.key());
        match object {
            Object::Record(digest) => read_record(store, digest).map(drop),
            Object::Log(digest) => store.get_exact(&key, digest, MAX_LOG_SIZE).map(drop),
            Object::Archive(blob) | Object::Layer(blob) | Object::Source(blob) => {
                store.verify(&key, blob)
            }
            Object::Attestation(archive) => {
                provenance::verify(store, archive, &self.keys[self.keys.len() - 1])
            }
        }
    }
}

/// The records in `store` that are none of `known`, as a publisher leaves them that has not
/// finished. A file that is no record is passed over.
pub(crate) fn other_records(
    store: &Store,
    known: &HashSet<String>,
) -> Result<Vec<(Digest, Record)>> {
    let mut records = Vec::new();
    for object in store.list(layout::RECORDS)? {
        let Some(digest) = layout::digest_in(&object.key) else { continue };
        if known.contains(&object.key) {
            continue;
        }
        match read_record(store, digest) {
            Ok(record) => records.push((digest, record)),
            Err(Error::Refused(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(records)
}
