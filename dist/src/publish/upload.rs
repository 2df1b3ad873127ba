//! Bringing a batch's objects from staging to the store, before any index names them.

use std::collections::HashMap;

use jlkiln_matrix::Blob;

use super::batch::Batch;
use super::{Publication, Publisher};
use crate::signing::provenance;
use crate::store::{Body, Changes, layout};
use crate::{Error, Refusal, Result};

impl Publisher<'_> {
    pub(super) fn upload(
        &self,
        publication: Publication<'_>,
        batch: &Batch<'_>,
        objects: &HashMap<String, Blob>,
    ) -> Result<()> {
        let staging = publication.staging;
        // If this publisher stops, its records show `gc` that the other objects are jlkiln's.
        let (records, others): (Vec<_>, Vec<_>) =
            objects.iter().partition(|(key, _)| key.starts_with(layout::RECORDS));
        let changes = Changes::new(self.store);
        for (key, blob) in records {
            self.copy(publication, &changes, key, *blob)?;
        }
        changes.finish()?;

        let changes = Changes::new(self.store);
        if let Some(address) = self.store.downloads_address()? {
            let downloads = serde_json::json!({ "format": 1, "address": address });
            changes.put(layout::DOWNLOADS, Body::Bytes(downloads.to_string().as_bytes()))?;
        }
        // `--force` mends a layer that has been damaged where the host does not tell.
        let mut jobs = batch.records.values().filter_map(|(record, _)| record.build_job());
        let is_forced = jobs.any(|job| job.fresh);
        for (key, blob) in others {
            if key.starts_with(layout::LAYERS) {
                self.copy_layer(publication, &changes, key, *blob, is_forced)?;
            } else {
                self.copy(publication, &changes, key, *blob)?;
            }
        }
        for build in &batch.builds {
            let record = &batch.records[&build.record].0;
            let second = build.download.as_ref().and_then(|download| download.second_build);
            let second = second.map(|second| (second.record, &batch.records[&second.record].0));
            // It is being reused, and the provenance that it has names its second build.
            let is_vouched_for = second.is_none() && record.seal.is_some();
            if !is_vouched_for && staging.exists(&layout::record(build.record))? {
                provenance::publish(&changes, record, second, self.key)?;
            }
        }
        changes.finish()
    }

    /// As [`Self::copy`], unless the store has this part already.
    fn copy_layer(
        &self,
        publication: Publication<'_>,
        changes: &Changes<'_>,
        key: &str,
        part: Blob,
        is_forced: bool,
    ) -> Result<()> {
        let is_staged = publication.staging.exists(key)?;
        if !(is_forced && is_staged) && self.store.holds(key, part)? {
            return Ok(());
        }
        if !is_staged {
            return Err(Refusal::Missing { key: key.into() }.into());
        }
        let copied = self.copy(publication, changes, key, part);
        if let Err(Error::Refused(Refusal::Changed { .. } | Refusal::WrongSize { .. })) = copied {
            // No later build would replace a part that staging seems to have.
            let _ = publication.staging.delete(key);
        }
        copied
    }

    /// Brings one object from staging to the store, and hashes it on its way.
    fn copy(
        &self,
        Publication { staging, scratch, .. }: Publication<'_>,
        changes: &Changes<'_>,
        key: &str,
        blob: Blob,
    ) -> Result<()> {
        if !staging.exists(key)? {
            // A reused result is in the store already, unless `gc` has taken it since.
            if !self.store.exists(key)? {
                return Err(Refusal::Missing { key: key.into() }.into());
            }
        } else if let Some(folder) = staging.local_path() {
            staging.verify(key, blob)?;
            changes.put(key, Body::File(&folder.join(key)))?;
        } else {
            let copy = scratch.join(blob.sha256.to_string());
            staging.download(key, blob, &copy, &|_| {})?;
            changes.put(key, Body::File(&copy))?;
            fs_err::remove_file(copy)?;
        }
        Ok(())
    }
}
