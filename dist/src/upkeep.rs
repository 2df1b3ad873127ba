//! Looking after a store: renewing its index, revoking images and rotating its key.

use std::collections::HashSet;

use jlkiln_matrix::Digest;

use crate::client::read_record;
pub use crate::garbage::Garbage;
use crate::index::{self, Index, Revocation};
use crate::keys::SecretKey;
use crate::publish::Publisher;
use crate::store::{Body, Changes, layout};
use crate::{Error, Result, provenance, table};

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

    /// Withdraws the archives that `what` names: those that a digest's first digits name, or for
    /// each cell of an artifact, its newest image and the one that users are given.
    pub fn revoke(&self, what: &str, reason: &str) -> Result<Vec<Digest>> {
        let index = self.existing()?;
        let rows = table::all_rows(&index);
        let present = rows
            .iter()
            .filter(|row| row.cell.artifact.eq_ignore_ascii_case(what))
            .flat_map(|row| row.last_good.iter().chain([&row.current]))
            .filter_map(|entry| entry.download());
        let mut archives: Vec<Digest> = present.map(|download| download.archive.sha256).collect();
        if archives.is_empty() {
            let all = index
                .builds
                .iter()
                .filter_map(|build| Some((build.record, build.download.as_ref()?.archive.sha256)));
            let named = |digest: Digest| digest.is_named_by(what);
            archives.extend(
                all.filter(|(record, archive)| named(*record) || named(*archive))
                    .map(|(_, archive)| archive),
            );
        }
        archives.sort();
        archives.dedup();
        if archives.is_empty() {
            return Err(Error::Invalid(format!(
                "`{what}` names no image in {}. Give an artifact's name, \
                 or 8 or more digits of a digest from `jlkiln status --json`.",
                self.store
            )));
        }
        self.update(self.key, |index| {
            let sequence = index.sequence;
            index.revoked.retain(|revocation| !archives.contains(&revocation.archive));
            index.revoked.extend(archives.iter().map(|&archive| Revocation {
                archive,
                reason: reason.into(),
                sequence,
                time: Some(index::now()),
            }));
            Ok(true)
        })?;
        Ok(archives)
    }

    /// Hands the store over to `next`. Users who hold the old public key follow by themselves.
    pub fn rotate(&self, next: &SecretKey) -> Result<Index> {
        let index = self.existing()?;
        let mut rotations = index::read_rotations(self.store)?;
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
