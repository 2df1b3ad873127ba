//! Reading a store without trusting it.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use fs_err as fs;
use jiff::Timestamp;
use jlkiln_matrix::record::{self, Record};
use jlkiln_matrix::{Blob, Digest};
use serde::{Deserialize, Serialize};

use crate::error::parse_versioned;
use crate::files::{self, FileLock};
use crate::index::{Index, Signed};
use crate::keys::PublicKey;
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

/// What a client remembers between visits, so that a store cannot be swapped or rolled back.
#[derive(Debug, Serialize, Deserialize)]
struct Memory {
    format: u32,
    stores: Vec<Seen>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Seen {
    id: String,
    /// Every key that has signed it, oldest first. Only the last still counts.
    keys: Vec<PublicKey>,
    sequence: u64,
    locations: BTreeSet<String>,
}

const MEMORY_FORMAT: u32 = 1;

/// A store whose index is signed, current, and the one that was expected.
pub struct Client<'a> {
    pub store: &'a Store,
    pub index: Index,
    key: PublicKey,
}

impl<'a> Client<'a> {
    /// `store_id` overrides the id that `memory_file` holds for this location.
    pub fn open(
        store: &'a Store,
        key: &PublicKey,
        store_id: Option<&str>,
        memory_file: &Path,
    ) -> Result<Self> {
        let _lock = FileLock::wait(&memory_file.with_extension("lock"))?;
        let mut memory = match files::optional(fs::read(memory_file))? {
            Some(bytes) => {
                parse_versioned(&memory_file.display().to_string(), &bytes, MEMORY_FORMAT)?
            }
            None => Memory { format: MEMORY_FORMAT, stores: Vec::new() },
        };
        let location = store.to_string();
        let Signed { index, keys, .. } = Index::read(store, key)?.ok_or_else(|| {
            Error::Invalid(format!(
                "{store} has no {}. Check the address, or publish with `jlkiln run`.",
                layout::INDEX
            ))
        })?;
        let signer = keys[keys.len() - 1];
        let trusted = |seen: &Seen| seen.keys.contains(key);
        let known_here =
            memory.stores.iter().find(|seen| trusted(seen) && seen.locations.contains(&location));
        if let Some(expected) =
            store_id.or(known_here.map(|seen| seen.id.as_str())).filter(|id| *id != index.store.id)
        {
            return Err(
                Refusal::OtherStore { found: index.store.id, expected: expected.into() }.into()
            );
        }
        for seen in memory.stores.iter_mut().filter(|seen| trusted(seen)) {
            seen.locations.remove(&location);
        }
        let position =
            memory.stores.iter().position(|seen| trusted(seen) && seen.id == index.store.id);
        let position = position.unwrap_or_else(|| {
            let id = index.store.id.clone();
            memory.stores.push(Seen {
                id,
                keys: vec![*key],
                sequence: 0,
                locations: BTreeSet::new(),
            });
            memory.stores.len() - 1
        });
        let seen = &mut memory.stores[position];
        if index.sequence < seen.sequence {
            return Err(Refusal::RolledBack { found: index.sequence, seen: seen.sequence }.into());
        }
        let newest_known = seen.keys[seen.keys.len() - 1];
        let Some(handover) = keys.iter().position(|key| *key == newest_known) else {
            return Err(Refusal::BadSignature {
                what: "the index".into(),
                key: newest_known.to_string(),
            }
            .into());
        };
        if index.expires < Timestamp::now() {
            return Err(Refusal::Expired(index.expires).into());
        }
        seen.keys.extend(&keys[handover + 1..]);
        seen.sequence = index.sequence;
        seen.locations.insert(location);
        files::replace(memory_file, &serde_json::to_vec_pretty(&memory).expect("plain data"))?;
        Ok(Self { store, index, key: signer })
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
        for download in self.index.builds.iter().filter_map(|build| build.download.as_ref()) {
            let archive = download.archive;
            once(layout::archive(archive.sha256), &|key| store.verify(key, archive))?;
            once(layout::source(download.source.sha256), &|key| {
                store.verify(key, download.source)
            })?;
            once(layout::attestation(archive.sha256), &|_| {
                provenance::verify(store, archive.sha256, &self.key)
            })?;
        }
        Ok((done.len(), faults))
    }
}
