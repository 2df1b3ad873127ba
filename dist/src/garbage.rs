//! `gc`, and how it keeps clear of publishers at work.
//!
//! Every age here is by the store's own clock, since those of its clients may differ.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use jlkiln_matrix::{Digest, Status};

use crate::index::{self, Index};
use crate::publish::Publisher;
use crate::store::{Body, Changes, Listed, Store, layout};
use crate::table::{self, Row, TableEntry};
use crate::{Error, Result, files};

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

    /// When it was written. `folder` is the one that it was put in.
    fn written(&self, folder: &str) -> Result<Timestamp> {
        let own = self.store.list(folder)?.into_iter().find(|object| object.key == self.key);
        let unlisted = || Error::Unavailable(format!("{} does not list {}", self.store, self.key));
        Ok(own.ok_or_else(unlisted)?.modified)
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
    pub fn new(store: &'a Store, keys: Vec<String>, warn: &dyn Fn(&str)) -> Result<Self> {
        let keys = serde_json::to_vec(&keys).expect("plain data");
        let marker = Marker::put(store, layout::PENDING, &keys)?;
        // A collector that starts after this moment sees the reservation.
        for collector in store.list(layout::COLLECTING)? {
            let age = marker.written(layout::PENDING)?.duration_since(collector.modified);
            let left = COLLECTION_LIFETIME.saturating_sub(age.try_into().unwrap_or_default());
            wait_for(store, &collector.key, left, warn)?;
        }
        Ok(Self { _marker: marker })
    }
}

/// Waits until the marker `key` has gone, or for `limit`.
fn wait_for(store: &Store, key: &str, limit: Duration, warn: &dyn Fn(&str)) -> Result<()> {
    let started = Instant::now();
    if !limit.is_zero() {
        let seconds = limit.as_secs();
        warn(&format!("`gc` is at work on {store}, or was killed. Waiting for up to {seconds} s."));
    }
    while started.elapsed() < limit && store.exists(key)? {
        store.check_interrupt()?;
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

#[derive(Debug, Default)]
pub struct Garbage {
    pub objects: Vec<Listed>,
    /// Verdicts that left the index.
    pub forgotten: usize,
}

impl Publisher<'_> {
    /// Deletes the objects that neither the index nor a publisher at work needs. That includes
    /// the files of revoked images.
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
        let collecting = match dry_run {
            true => None,
            false => Some(Marker::put(self.store, layout::COLLECTING, b"{}")?),
        };
        let now = match &collecting {
            Some(marker) => marker.written(layout::COLLECTING)?,
            None => Timestamp::now(),
        };
        let mut needed = HashSet::new();
        let mut busy = false;
        for reservation in self.store.list(layout::PENDING)? {
            if now.duration_since(reservation.modified) > RESERVATION_LIFETIME {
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
        let changes = Changes::new(self.store);
        for object in &garbage.objects {
            if started.elapsed() > COLLECTION_LIFETIME / 2 {
                return Err(Error::Unavailable(
                    "gc stopped so that publishers can go on. Run it again.".into(),
                ));
            }
            changes.delete(&object.key)?;
        }
        changes.finish()?;
        Ok(garbage)
    }
}

/// The newest `keep` entries of `row`, and those that decide what it shows and offers.
fn entries_to_keep<'r, 'a>(row: &'r Row<'a>, keep: usize) -> Vec<&'r TableEntry<'a>> {
    let newest = |status| row.history.iter().rfind(|entry| entry.status == status);
    if row.is_retired {
        // Should the cell come back, nothing from before its revocation may be offered.
        return Vec::from_iter(newest(Status::Revoked));
    }
    let last_run = row.history.iter().rfind(|entry| entry.status != Status::Untested);
    let decisive = [
        Some(&row.current),
        last_run,
        row.last_good.as_ref(),
        newest(Status::Pass),
        newest(Status::Revoked),
    ];
    row.history.iter().rev().take(keep).chain(decisive.into_iter().flatten()).collect()
}

/// Drops old verdicts, retired cells, and the builds that only they named. No cell's status or
/// download changes.
fn forget_history(index: &mut Index, keep: usize) -> usize {
    let rows = table::all_rows(index);
    let chosen: Vec<_> = rows.iter().flat_map(|row| entries_to_keep(row, keep)).collect();
    // Other verdicts on a kept image are what makes it flaky, or known to fail.
    let builds: HashSet<Digest> = chosen.iter().filter_map(|entry| entry.verdict.build).collect();
    let related =
        index.verdicts.iter().filter(|it| it.build.is_some_and(|it| builds.contains(&it)));
    let kept: HashSet<_> =
        chosen.iter().map(|entry| entry.verdict).chain(related).map(std::ptr::from_ref).collect();
    let keeps: Vec<bool> =
        index.verdicts.iter().map(|verdict| kept.contains(&std::ptr::from_ref(verdict))).collect();
    let mut decisions = keeps.iter();
    index.verdicts.retain(|_| decisions.next() == Some(&true));
    // A revoked build stays, so that the same sources are not published again.
    let revoked: HashSet<Digest> = index.revoked.iter().map(|it| it.archive).collect();
    index.builds.retain(|build| {
        let archive = build.download.as_ref().map(|download| download.archive.sha256);
        builds.contains(&build.record) || archive.is_some_and(|it| revoked.contains(&it))
    });
    index.pruned = if keeps.contains(&false) { index.sequence } else { index.pruned };
    keeps.len() - index.verdicts.len()
}
