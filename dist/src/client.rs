//! Reading a store without trusting it.

use std::collections::HashSet;
use std::path::Path;

use jiff::Timestamp;
use jlkiln_matrix::record::{self, Record};
use jlkiln_matrix::{Blob, Digest};

use crate::error::parse_versioned;
use crate::files::FileLock;
use crate::index::{BuildDetails, Index};
use crate::keys::PublicKey;
use crate::seen::SeenStores;
use crate::store::{Store, layout};
use crate::{Error, Refusal, Result, provenance};

pub const MAX_RECORD_SIZE: u64 = 64 << 20;
pub const MAX_LOG_SIZE: u64 = 64 << 20;

pub fn read_record(store: &Store, digest: Digest) -> Result<Record> {
    Ok(read_record_and_blob(store, digest)?.0)
}

pub(crate) fn read_record_and_blob(store: &Store, digest: Digest) -> Result<(Record, Blob)> {
    let key = layout::record(digest);
    let bytes = store.get_exact(&key, digest, MAX_RECORD_SIZE)?;
    Ok((
        parse_versioned(&key, &bytes, record::FORMAT)?,
        Blob { sha256: digest, size: bytes.len() as u64 },
    ))
}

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

    /// The index, with the version of each image of the artifact `name`. The first release left that
    /// in the records.
    pub fn index_with_versions(&self, name: &str) -> Result<Index> {
        let mut index = self.index.clone();
        for build in &mut index.builds {
            let is_wanted =
                build.download.is_some() && build.target.artifact.eq_ignore_ascii_case(name);
            if is_wanted && build.details.is_none() {
                build.details = BuildDetails::of(&read_record(self.store, build.record)?);
            }
        }
        Ok(index)
    }

    /// Reads every object that the index lists. Returns how many there are, and what is wrong with
    /// them.
    pub fn verify_all(&self) -> Result<(usize, Vec<Refusal>)> {
        let mut done = HashSet::new();
        let mut faults = Vec::new();
        let mut once = |key: String, check: &dyn Fn(&str) -> Result<()>| {
            if !done.insert(key.clone()) {
                return Ok(());
            }
            match check(&key) {
                Err(Error::Refused(refusal)) => {
                    faults.push(refusal);
                    Ok(())
                }
                other => other,
            }
        };
        let store = self.store;
        let checks = self
            .index
            .verdicts
            .iter()
            .filter_map(|verdict| verdict.check)
            .map(|check| (check.record, check.log));
        for (record, log) in
            self.index.builds.iter().map(|build| (build.record, build.log)).chain(checks)
        {
            once(layout::record(record), &|_| read_record(store, record).map(drop))?;
            once(layout::log(log), &|key| store.get_exact(key, log, MAX_LOG_SIZE).map(drop))?;
        }
        for download in self.index.downloads() {
            let archive = download.archive;
            once(layout::archive(archive.sha256), &|key| store.verify(key, archive))?;
            for source in download.sources() {
                once(layout::source(source.sha256), &|key| store.verify(key, source))?;
            }
            once(layout::attestation(archive.sha256), &|_| {
                provenance::verify(store, archive.sha256, &self.keys[self.keys.len() - 1])
            })?;
        }
        Ok((done.len(), faults))
    }
}

pub(crate) fn no_index(store: &Store) -> Error {
    match store.denial(layout::INDEX) {
        Some(denial) => Error::Denied(format!(
            "{store} does not let this client read {}: {denial}. Check the address, and that \
             there are credentials which may read it and have not expired.",
            layout::INDEX
        )),
        None => Error::Invalid(format!(
            "{store} has no {}. Check the address, or publish with `jlkiln run`.",
            layout::INDEX
        )),
    }
}
