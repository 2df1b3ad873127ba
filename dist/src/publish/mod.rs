//! Signing results into a store: objects first, the index last, by compare-and-swap.

mod batch;
pub mod garbage;
mod matrices;
mod merge;
mod releases;
pub mod revoke;
pub mod upkeep;
mod upload;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::{SignedDuration, Timestamp};
use jlkiln_matrix::Digest;
use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::text::urls::without_credentials;

use self::batch::Batch;
use self::garbage::Reservation;
pub use self::merge::OrderInfo;
use crate::index::{self, Identity, Index, Verdict};
use crate::signing::keys::SecretKey;
use crate::store::{Body, Condition, Store, layout};
use crate::{Error, Refusal, Result, files, site};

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

/// Results on their way from staging to a store.
#[derive(Clone, Copy)]
pub struct Publication<'a> {
    pub staging: &'a Store,
    pub results: &'a [CellResult],
    /// The records of other builders' builds of the same bytes.
    pub second_builds: &'a [Digest],
    /// Every object is hashed again on its way through this folder.
    pub scratch: &'a Path,
    /// Without it, the results count as the newest, and no cell leaves the table.
    pub order: Option<&'a OrderInfo>,
}

impl Publication<'_> {
    /// Reads the records behind `results`, and makes a verdict of each result.
    fn read<'s>(
        &'s self,
        store: &'s Store,
        results: &[CellResult],
    ) -> Result<(Batch<'s>, Vec<Verdict>)> {
        let mut batch = Batch::new(self.staging, store);
        let ordered = self.order.map(|order| order.written);
        let mut verdicts = Vec::new();
        for result in results {
            verdicts.push(Verdict { ordered, ..batch.verdict(result)? });
        }
        for second in self.second_builds {
            batch.add_second_build(*second)?;
        }
        Ok((batch, verdicts))
    }

    /// As [`Self::read`], for the results that `index` may take. It warns of the others.
    fn read_admitted<'s>(
        &'s self,
        store: &'s Store,
        index: &Index,
        warn: &dyn Fn(&str),
    ) -> Result<(Batch<'s>, Vec<Verdict>)> {
        let (batch, verdicts) = self.read(store, self.results)?;
        let mut admitted = Vec::new();
        let mut withheld = BTreeMap::new();
        let objections = merge::objections(index, &batch, &verdicts, self.order);
        for (result, objection) in self.results.iter().zip(objections) {
            match objection {
                None => admitted.push(result.clone()),
                Some(objection) => *withheld.entry(objection).or_insert(0) += 1,
            }
        }
        for (objection, count) in &withheld {
            let reason = objection.explanation();
            warn(&format!("cells whose results are not published: {count}, since {reason}"));
        }
        if withheld.is_empty() { Ok((batch, verdicts)) } else { self.read(store, &admitted) }
    }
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
    pub warn: &'a (dyn Fn(&str) + Sync),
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
            Ok(Some(index::Signed { loss: Some(refusal), .. })) => Err(refusal.into()),
            Err(Error::Refused(Refusal::BadSignature { .. })) => Err(foreign()),
            other => other,
        }
    }

    /// Fails unless the store can be written, and honours write conditions. Worth calling before a
    /// long build.
    pub fn check_store(&self) -> Result<()> {
        self.store.check_suitable()?;
        if !self.store.exists(site::STAMP)? || !self.store.exists(layout::INDEX)? {
            site::require_room(self.store, &self.key.public())?;
        }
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

    /// Whatever would make it refuse is found before anything is written.
    pub fn publish(&self, publication: Publication<'_>) -> Result<Index> {
        let Publication { order, .. } = publication;
        let before = match self.current()? {
            Some(signed) => signed.index,
            None => {
                site::require_room(self.store, &self.key.public())?;
                self.empty_index(index::now())
            }
        };
        if let Some(order) = order {
            check_names(self.store, &before, order)?;
        }
        let (batch, verdicts) = publication.read_admitted(self.store, &before, self.warn)?;
        drop(before);

        let objects = batch.objects();
        let images = batch.builds.iter().filter_map(|build| build.download.as_ref());
        let attestations = images.map(|image| layout::attestation(image.archive.sha256));
        let keys = objects.keys().cloned().chain(attestations).collect();
        let _reservation = Reservation::new(self.store, keys, self.warn)?;
        self.upload(publication, &batch, &objects)?;

        self.update(self.key, |index| {
            let has_new_matrix = match order {
                Some(order) => matrices::apply(self.store, index, order)?,
                None => false,
            };
            // Another publisher may have been quicker.
            let objections = merge::objections(index, &batch, &verdicts, order);
            let admitted = verdicts.iter().zip(objections).filter(|(_, it)| it.is_none());
            let admitted: Vec<Verdict> = admitted.map(|(verdict, _)| verdict.clone()).collect();
            let mut has_changed = merge::add(index, &batch.builds, &admitted) || has_new_matrix;
            if let Some(order) = order {
                has_changed |= releases::apply(self.store, index, order, &batch.builds)?;
            }
            if let Some(order) = order.filter(|_| has_changed) {
                matrices::note_published(index, order);
            }
            Ok(has_changed)
        })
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
                site::refresh(self.store, &index, &signer.public(), self.warn)?;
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
        let url = self.url.map_or(index.store.url.as_str(), |url| url.trim_end_matches('/'));
        let url = without_credentials(url);
        let has_moved = url != index.store.url;
        index.store.url = url;
        index.sequence += 1;
        let has_changed = change(&mut index)?;
        if !(has_changed || has_moved || is_ageing || period != last_period || revision.is_none()) {
            index.sequence -= 1;
            return Ok(Some(index));
        }

        index.format = index::FORMAT;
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
            retired: Default::default(),
            owners: Default::default(),
            newest_orders: Default::default(),
        }
    }
}

/// Fails if `order` has an artifact that another project publishes in `index`. Worth calling before
/// a long build.
pub fn check_names(store: &Store, index: &Index, order: &OrderInfo) -> Result<()> {
    matrices::owners_after(store, index, order).map(drop)
}

fn days(count: u32) -> SignedDuration {
    SignedDuration::from_hours(24 * i64::from(count))
}
