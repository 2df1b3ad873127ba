//! Signing results into a store: objects first, the index last, by compare-and-swap.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::{SignedDuration, Timestamp};
use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::{Blob, Digest, Status};

use crate::batch::Batch;
#[doc(hidden)]
pub use crate::compat::publish::*;
use crate::index::{self, BuildEntry, Identity, Index, Verdict};
use crate::keys::SecretKey;
use crate::store::{Body, Condition, Store, layout};
use crate::upkeep::Reservation;
use crate::{Error, Refusal, Result, files, provenance, site};

pub const DEFAULT_VALID_DAYS: u32 = 90;
/// The waits of a publisher that keeps losing the race for the index.
const CONFLICT_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_max_delay(Duration::from_millis(500))
    .with_jitter()
    .with_max_times(100);

/// What a run found for one cell. Records are named by digest, and lie in staging or in the store.
#[derive(Clone, Debug, PartialEq)]
pub enum CellResult {
    Checked { check: Digest },
    BuildFailed { cell: Cell, build: Digest },
    Untested { cell: Cell, reason: String, build: Option<Digest> },
    Unsupported { cell: Cell, reason: String },
}

pub struct Publisher<'a> {
    pub store: &'a Store,
    pub key: &'a SecretKey,
    /// The name of a store that this publisher creates.
    pub name: &'a str,
    /// Where users read the store. `None` keeps what the index says.
    pub url: Option<&'a str>,
    /// `None` keeps the period that the index was last signed for.
    pub valid_days: Option<u32>,
    /// Whether it is safe to do without compare-and-swap.
    pub alone: bool,
}

impl Publisher<'_> {
    /// The index, if the store has one that this key may extend.
    pub fn current(&self) -> Result<Option<index::Signed>> {
        let key = self.key.public();
        let foreign = || {
            Error::Invalid(format!(
                "the index in {} is not signed by key {key}: another key signs this store, \
                 or the index was changed. \
                 Name the store's key with `--signing-key`, or choose another store.",
                self.store
            ))
        };
        match Index::read(self.store, &key) {
            Ok(Some(signed)) if signed.keys.len() > 1 => Err(foreign()),
            Err(Error::Refused(Refusal::BadSignature { .. })) => Err(foreign()),
            other => other,
        }
    }

    /// Fails unless the store can be written, and honours write conditions. Worth calling before a
    /// long build.
    pub fn check_store(&self) -> Result<()> {
        let key = format!("{}probe-{}", layout::PENDING, files::random_id());
        self.store.put(&key, Body::Bytes(b"[1]"))?;
        // A publisher that cannot read would take the store for empty.
        let unreadable = || {
            Error::Denied(format!(
                "{} can be written, but not read. Allow s3:GetObject too.",
                self.store
            ))
        };
        let (_, stale) = self.store.get(&key, 16)?.ok_or_else(unreadable)?;
        self.store.put(&key, Body::Bytes(b"[2]"))?;
        let mut ignored = false;
        for condition in [Condition::Absent, Condition::Unchanged(&stale)] {
            ignored |= !self.alone && self.store.put_if(&key, Body::Bytes(b"[3]"), condition)?;
        }
        self.store.delete(&key)?;
        if ignored {
            return Err(Error::Invalid(format!(
                "{} ignores write conditions, \
                 so two publishers at once would lose each other's results. \
                 If only one ever publishes there, pass `--single-publisher` or set `publish.single_publisher`.",
                self.store
            )));
        }
        Ok(())
    }

    /// Publishes `results`. Every object is hashed again on its way from `staging`, through
    /// `scratch`.
    pub fn publish(
        &self,
        staging: &Store,
        results: &[CellResult],
        scratch: &Path,
    ) -> Result<Index> {
        let mut batch = Batch::new(staging, self.store);
        let verdicts =
            results.iter().map(|result| batch.verdict(result)).collect::<Result<Vec<_>>>()?;
        let objects: HashMap<String, Blob> = batch.objects();
        let attestations = batch
            .builds
            .iter()
            .filter_map(|build| Some(layout::attestation(build.download.as_ref()?.archive.sha256)));
        let _reservation =
            Reservation::new(self.store, objects.keys().cloned().chain(attestations).collect())?;
        for (key, blob) in &objects {
            if !staging.exists(key)? {
                // A reused result is in the store already, unless `gc` has taken it since.
                if !self.store.exists(key)? {
                    return Err(Refusal::Missing { key: key.clone() }.into());
                }
            } else if let Some(folder) = staging.local_path() {
                staging.verify(key, *blob)?;
                self.store.put(key, Body::File(&folder.join(key)))?;
            } else {
                let copy = scratch.join(blob.sha256.to_string());
                staging.download(key, *blob, &copy, &|_| {})?;
                self.store.put(key, Body::File(&copy))?;
                fs_err::remove_file(copy)?;
            }
        }
        for build in &batch.builds {
            if staging.exists(&layout::record(build.record))? {
                provenance::publish(self.store, &batch.records[&build.record].0, self.key)?;
            }
        }
        self.update(self.key, |index| Ok(merge(index, &batch.builds, &verdicts)))
    }

    /// Applies `change`, which says whether it changed anything, and signs the result with
    /// `signer`. If another publisher gets there first, it starts again from their index.
    pub(crate) fn update(
        &self,
        signer: &SecretKey,
        mut change: impl FnMut(&mut Index) -> Result<bool>,
    ) -> Result<Index> {
        for wait in CONFLICT_BACKOFF.build() {
            if let Some(index) = self.try_update(signer, &mut change)? {
                site::refresh(self.store, &index, &signer.public())?;
                return Ok(index);
            }
            tracing::debug!(?wait, "another publisher changed the index first");
            std::thread::sleep(wait);
        }
        let fault = format!("other publishers kept changing the index in {}", self.store);
        Err(Error::Unavailable(format!("{fault}. Try again.")))
    }

    /// `None` if another publisher wrote the index meanwhile.
    fn try_update(
        &self,
        signer: &SecretKey,
        change: &mut impl FnMut(&mut Index) -> Result<bool>,
    ) -> Result<Option<Index>> {
        let now = index::now();
        let (mut index, revision) = match self.current()? {
            Some(signed) => (signed.index, Some(signed.revision)),
            None => (self.empty_index(now), None),
        };
        let last_period = index.expires.duration_since(index.signed);
        let period = self.valid_days.map_or(last_period, days);
        let is_ageing = index.expires.duration_since(now) < period / 2;
        let url =
            self.url.map_or(index.store.url.as_str(), |url| url.trim_end_matches('/')).to_owned();
        let has_moved = url != index.store.url;
        index.store.url = url;
        index.sequence += 1;
        let has_changed = change(&mut index)?;
        if !(has_changed || has_moved || is_ageing || period != last_period || revision.is_none()) {
            index.sequence -= 1;
            return Ok(Some(index));
        }

        index.signed = now;
        index.expires = now + period;
        let bytes = index.sign(signer);
        if bytes.len() as u64 > index::MAX_SIZE {
            let advice = "Drop old results with `jlkiln gc --keep 5`.";
            return Err(Error::Invalid(format!("the index is full. {advice}")));
        }
        let condition = match &revision {
            _ if self.alone && self.store.local_path().is_none() => Condition::Always,
            Some(revision) => Condition::Unchanged(revision),
            None => Condition::Absent,
        };
        let is_written = self.store.put_if(layout::INDEX, Body::Bytes(&bytes), condition)?;
        Ok(is_written.then_some(index))
    }

    fn empty_index(&self, now: Timestamp) -> Index {
        Index {
            format: index::FORMAT,
            store: Identity {
                id: files::random_id(),
                name: self.name.into(),
                url: self.store.public_address(),
            },
            sequence: 0,
            signed: now,
            expires: now + days(DEFAULT_VALID_DAYS),
            builds: Vec::new(),
            verdicts: Vec::new(),
            revoked: Vec::new(),
            pruned: 0,
        }
    }
}

fn days(count: u32) -> SignedDuration {
    SignedDuration::from_hours(24 * i64::from(count))
}

/// Adds what is news. Publishing the same results twice changes nothing.
fn merge(index: &mut Index, builds: &[BuildEntry], verdicts: &[Verdict]) -> bool {
    let before = (index.builds.len(), index.verdicts.len());
    let known: HashSet<Digest> = index.builds.iter().map(|build| build.record).collect();
    index.builds.extend(builds.iter().filter(|build| !known.contains(&build.record)).cloned());
    // An untested verdict replaces no other kind, so each kind is compared with its own latest.
    fn kind(verdict: &Verdict) -> (&Cell, bool) {
        (&verdict.cell, verdict.status == Status::Untested)
    }
    let latest: HashMap<_, &Verdict> =
        index.verdicts.iter().map(|verdict| (kind(verdict), verdict)).collect();
    let is_news = |new: &&Verdict| {
        latest.get(&kind(new)).is_none_or(|old| {
            Verdict { sequence: old.sequence, time: old.time, ..(*new).clone() } != **old
        })
    };
    let sequence = index.sequence;
    let news: Vec<Verdict> =
        verdicts.iter().filter(is_news).map(|new| Verdict { sequence, ..new.clone() }).collect();
    index.verdicts.extend(news);
    before != (index.builds.len(), index.verdicts.len())
}
