//! What a client remembers between visits, so that a store cannot be swapped or rolled back.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::format::{Parsed, read_own_file};
use crate::index::Signed;
use crate::signing::keys::PublicKey;
use crate::store::Store;
use crate::{Refusal, Result, files};

const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SeenStores {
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

impl SeenStores {
    pub fn read(file: &Path) -> Result<Self> {
        let advice = "Delete it. jlkiln then takes each store as it does on a first visit.";
        let empty = Self { format: FORMAT, stores: Vec::new() };
        read_own_file(file, FORMAT, advice)?.map_or(Ok(empty), Parsed::whole)
    }

    pub fn write(&self, file: &Path) -> Result<()> {
        Ok(files::replace(file, &serde_json::to_vec_pretty(self).expect("plain data"))?)
    }

    /// Notes `signed`, unless it is of another store than the expected one, older than one seen
    /// before, or signed by a retired key.
    pub fn visit(
        &mut self,
        store: &Store,
        signed: &Signed,
        expected_id: Option<&str>,
    ) -> Result<()> {
        let Signed { index, keys, .. } = signed;
        let location = store.to_string();
        let is_trusted = |seen: &Seen| seen.keys.contains(&keys[0]);
        let known_here =
            self.stores.iter().find(|seen| is_trusted(seen) && seen.locations.contains(&location));
        let expected_id = expected_id.or(known_here.map(|seen| seen.id.as_str()));
        if let Some(expected) = expected_id.filter(|id| *id != index.store.id) {
            let found = index.store.id.clone();
            return Err(Refusal::OtherStore { found, expected: expected.into() }.into());
        }
        for seen in self.stores.iter_mut().filter(|seen| is_trusted(seen)) {
            seen.locations.remove(&location);
        }

        let seen = self.find_or_add(&index.store.id, keys[0]);
        if index.sequence < seen.sequence {
            return Err(Refusal::RolledBack { found: index.sequence, seen: seen.sequence }.into());
        }
        let newest_known = seen.keys[seen.keys.len() - 1];
        let Some(handover) = keys.iter().position(|key| *key == newest_known) else {
            let key = newest_known.to_string();
            return Err(Refusal::BadSignature { what: "the index".into(), key }.into());
        };
        seen.keys.extend(&keys[handover + 1..]);
        seen.sequence = index.sequence;
        seen.locations.insert(location);
        Ok(())
    }

    /// `None` also if stores of several publishers have been seen at `location`.
    pub fn sole_key_at(&self, location: &str) -> Option<PublicKey> {
        let mut known = self.stores.iter().filter(|seen| seen.locations.contains(location));
        match (known.next(), known.next()) {
            (Some(seen), None) => seen.keys.last().copied(),
            _ => None,
        }
    }

    fn find_or_add(&mut self, id: &str, key: PublicKey) -> &mut Seen {
        let known = self.stores.iter().position(|seen| seen.id == id && seen.keys.contains(&key));
        let position = known.unwrap_or_else(|| {
            let locations = BTreeSet::new();
            self.stores.push(Seen { id: id.into(), keys: vec![key], sequence: 0, locations });
            self.stores.len() - 1
        });
        &mut self.stores[position]
    }
}
