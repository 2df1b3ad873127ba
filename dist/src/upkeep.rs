//! Looking after a store: renewing, revoking, rotating its key and collecting garbage.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use jlkiln_matrix::{Digest, Status};

use crate::client::read_record;
use crate::index::{self, Index, Revocation};
use crate::keys::SecretKey;
use crate::publish::Publisher;
use crate::store::{Body, Listed, Store, layout};
use crate::{Error, Result, files, provenance, table};

/// A reservation older than this was left by a publisher that died.
const RESERVATION_LIFETIME: SignedDuration = SignedDuration::from_hours(24);
/// How long `gc` may keep publishers waiting. It stops deleting at half of this.
const COLLECTION_LIFETIME: Duration = Duration::from_secs(240);

/// An object that is there only while its owner works.
struct Marker<'a> {
    store: &'a Store,
    key: String,
}

impl<'a> Marker<'a> {
    fn put(store: &'a Store, folder: &str, content: &[u8]) -> Result<Self> {
        let key = format!("{folder}{}.json", files::random_id());
        store.put(&key, Body::Bytes(content))?;
        Ok(Self { store, key })
    }
}

impl Drop for Marker<'_> {
    fn drop(&mut self) {
        // One that stays behind only delays others until it is too old to count.
        let _ = self.store.delete(&self.key);
    }
}

/// A publisher's notice to `gc` of the objects that it is about to list.
///
/// The publisher writes its reservation, then looks for a collector. The collector writes its
/// marker, then looks for reservations. At least one of them therefore sees the other.
pub(crate) struct Reservation<'a> {
    _marker: Marker<'a>,
}

impl<'a> Reservation<'a> {
    pub fn new(store: &'a Store, keys: Vec<String>) -> Result<Self> {
        let marker =
            Marker::put(store, layout::PENDING, &serde_json::to_vec(&keys).expect("plain data"))?;
        let at_work =
            |collector: &Listed| age(collector).as_secs() < COLLECTION_LIFETIME.as_secs() as i64;
        while store.list(layout::COLLECTING)?.iter().any(at_work) {
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(Self { _marker: marker })
    }
}

fn age(object: &Listed) -> SignedDuration {
    Timestamp::now().duration_since(object.modified)
}

#[derive(Debug, Default)]
pub struct Garbage {
    pub objects: Vec<Listed>,
    /// Verdicts that left the index.
    pub forgotten: usize,
}

impl Publisher<'_> {
    fn existing(&self) -> Result<Index> {
        let missing = || Error::Invalid(format!("{} has no index. Check the address.", self.store));
        Ok(self.current()?.ok_or_else(missing)?.index)
    }

    /// Signs the index again, with a new expiry.
    pub fn renew(&self) -> Result<Index> {
        self.existing()?;
        self.update(self.key, |_| Ok(true))
    }

    /// Withdraws the archives that `what` names: the present images of an artifact, or a digest's
    /// first digits.
    pub fn revoke(&self, what: &str, reason: &str) -> Result<Vec<Digest>> {
        let index = self.existing()?;
        let rows = table::rows(&index);
        let present = rows
            .iter()
            .filter(|row| row.cell.artifact == what)
            .filter_map(|row| row.current.download());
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
            }));
            Ok(true)
        })?;
        Ok(archives)
    }

    /// Hands the store over to `next`. Users who hold the old public key follow by themselves.
    pub fn rotate(&self, next: &SecretKey) -> Result<Index> {
        let index = self.existing()?;
        // A handover that an interrupted rotation left must not lead clients to a key that never
        // signed.
        let mut rotations = index::read_rotations(self.store)?;
        rotations.retain(|rotation| !index::is_rotation_by(rotation, &self.key.public()));
        rotations.push(index.rotation(self.key, next.public()));
        self.store.put(
            layout::ROTATIONS,
            Body::Bytes(&serde_json::to_vec(&rotations).expect("plain data")),
        )?;
        let mut signed = HashSet::new();
        self.update(next, |index| {
            for build in index
                .builds
                .iter()
                .filter(|build| build.download.is_some() && signed.insert(build.record))
            {
                provenance::publish(self.store, &read_record(self.store, build.record)?, next)?;
            }
            Ok(true)
        })
    }

    /// Deletes the objects that neither the index nor a publisher at work needs.
    ///
    /// With `keep`, each cell's history is first cut to that many verdicts, plus its newest pass.
    pub fn collect_garbage(&self, keep: Option<usize>, dry_run: bool) -> Result<Garbage> {
        let mut garbage = Garbage::default();
        let mut forget = |index: &mut Index| {
            garbage.forgotten = keep.map_or(0, |keep| forget_history(index, keep));
            Ok(garbage.forgotten > 0)
        };
        let mut index = self.existing()?;
        if dry_run {
            forget(&mut index)?;
        } else {
            self.update(self.key, forget)?;
        }
        let started = Instant::now();
        let _collecting = match dry_run {
            true => None,
            false => Some(Marker::put(self.store, layout::COLLECTING, b"{}")?),
        };
        let mut needed = HashSet::new();
        let mut busy = false;
        for reservation in self.store.list(layout::PENDING)? {
            if age(&reservation) > RESERVATION_LIFETIME {
                garbage.objects.push(reservation);
            } else if let Some((bytes, _)) = self.store.get(&reservation.key, index::MAX_SIZE)? {
                needed.extend(serde_json::from_slice::<Vec<String>>(&bytes).unwrap_or_default());
                busy = true;
            }
        }
        // The index is read after the reservations, since a publisher drops its reservation once
        // the index has its objects.
        needed.extend(if dry_run { index } else { self.existing()? }.objects());
        for folder in layout::OBJECT_FOLDERS {
            let being_written = |key: &str| busy && key.contains("/.tmp-");
            let unneeded =
                |object: &Listed| !needed.contains(&object.key) && !being_written(&object.key);
            garbage.objects.extend(self.store.list(folder)?.into_iter().filter(unneeded));
        }
        if dry_run {
            return Ok(garbage);
        }
        for object in &garbage.objects {
            if started.elapsed() > COLLECTION_LIFETIME / 2 {
                return Err(Error::Unavailable(
                    "gc stopped so that publishers can go on. Run it again.".into(),
                ));
            }
            self.store.delete(&object.key)?;
        }
        Ok(garbage)
    }
}

/// Drops old verdicts and the builds that only they named. No cell's status changes.
fn forget_history(index: &mut Index, keep: usize) -> usize {
    let mut kept = HashSet::new();
    for row in table::rows(index) {
        let newest_pass = row.history.iter().rev().find(|entry| entry.status == Status::Pass);
        let chosen: Vec<_> =
            row.history.iter().rev().take(keep).chain(newest_pass).chain([&row.current]).collect();
        // Other verdicts on a kept image are what makes it flaky, or known to fail.
        let builds: HashSet<Digest> =
            chosen.iter().filter_map(|entry| entry.verdict.build).collect();
        let related = row
            .history
            .iter()
            .filter(|s| s.verdict.build.is_some_and(|build| builds.contains(&build)));
        kept.extend(
            chosen.into_iter().chain(related).map(|entry| std::ptr::from_ref(entry.verdict)),
        );
    }
    let keeps: Vec<bool> =
        index.verdicts.iter().map(|verdict| kept.contains(&std::ptr::from_ref(verdict))).collect();
    let mut decisions = keeps.iter();
    index.verdicts.retain(|_| decisions.next() == Some(&true));
    let named: HashSet<Digest> =
        index.verdicts.iter().filter_map(|verdict| verdict.build).collect();
    index.builds.retain(|build| named.contains(&build.record));
    index.pruned = if keeps.contains(&false) { index.sequence } else { index.pruned };
    keeps.len() - index.verdicts.len()
}
