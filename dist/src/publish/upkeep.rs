//! Looking after a store: renewing its index and rotating its key.

use std::collections::HashSet;

use super::Publisher;
use crate::index::{self, Index};
use crate::signing::keys::SecretKey;
use crate::signing::provenance;
use crate::store::records::read_record;
use crate::store::{Body, Changes, layout};
use crate::{Error, Result};

impl Publisher<'_> {
    pub(crate) fn existing(&self) -> Result<Index> {
        let missing = || Error::Invalid(format!("{} has no index. Check the address.", self.store));
        Ok(self.current()?.ok_or_else(missing)?.index)
    }

    /// Signs the index again, with a new expiry.
    pub fn renew(&self) -> Result<Index> {
        self.existing()?;
        self.update(self.key, |_| Ok(true))
    }

    /// Hands the store over to `next`. Users who hold the old public key follow by themselves.
    pub fn rotate(&self, next: &SecretKey) -> Result<Index> {
        let index = self.existing()?;
        let mut rotations = index::read_rotations(self.store)?.whole()?;
        let has_signed = next.public() == self.key.public()
            || rotations.iter().any(|rotation| index::is_rotation_by(rotation, &next.public()));
        if has_signed {
            return Err(Error::Invalid(format!(
                "key {} has signed this store before, and users refuse a key that was retired. \
                 Make a new one with `jlkiln keygen`.",
                next.public()
            )));
        }
        // A handover that an interrupted rotation left must not lead clients to a key that never
        // signed.
        rotations.retain(|rotation| !index::is_rotation_by(rotation, &self.key.public()));
        rotations.push(index.rotation(self.key, next.public()));
        self.store.put(
            layout::ROTATIONS,
            Body::Bytes(&serde_json::to_vec(&rotations).expect("plain data")),
        )?;
        // A store that an earlier release wrote does not have it yet.
        let retired = self.key.public();
        let pem = retired.to_pem();
        self.store.put(&layout::public_key(retired.fingerprint()), Body::Bytes(pem.as_bytes()))?;
        let mut signed = HashSet::new();
        self.update(next, |index| {
            let changes = Changes::new(self.store);
            for build in &index.builds {
                let is_offered = build.download.is_some() && index.revocation_of(build).is_none();
                if !is_offered || !signed.insert(build.record) {
                    continue;
                }
                let record = read_record(self.store, build.record)?;
                let second = build.download.as_ref().and_then(|it| Some(it.second_build?.record));
                let repeated = second.map(|digest| read_record(self.store, digest)).transpose()?;
                provenance::publish(&changes, &record, second.zip(repeated.as_ref()), next)?;
            }
            changes.finish().map(|()| true)
        })
    }
}
