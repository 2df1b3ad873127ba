//! How `gc` and the publishers at work keep clear of each other.
//!
//! Every age here is by the store's own clock, since those of its clients may differ.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use crate::store::{Body, Listed, Store, layout};
use crate::{Error, Result, files, index};

/// A reservation older than this was left by a publisher that died.
const RESERVATION_LIFETIME: SignedDuration = SignedDuration::from_hours(24);
/// How long `gc` may keep publishers waiting. It stops deleting at half of this.
pub(super) const COLLECTION_LIFETIME: Duration = Duration::from_secs(240);

/// An object that is there only while its owner works.
pub(super) struct Marker<'a> {
    store: &'a Store,
    key: String,
}

impl<'a> Marker<'a> {
    pub fn put(store: &'a Store, folder: &str, content: &[u8]) -> Result<Self> {
        let key = format!("{folder}{}.json", files::random_id());
        store.put(&key, Body::Bytes(content))?;
        Ok(Self { store, key })
    }

    /// When it was written. `folder` is the one that it was put in.
    pub fn written(&self, folder: &str) -> Result<Timestamp> {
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
        for collector in markers_in(store, layout::COLLECTING)? {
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

/// The markers in `folder`. Any other file there is not jlkiln's.
fn markers_in(store: &Store, folder: &str) -> Result<Vec<Listed>> {
    let is_marker = |object: &Listed| {
        let id = object.key.strip_prefix(folder).and_then(|name| name.strip_suffix(".json"));
        id.is_some_and(files::is_id)
    };
    Ok(store.list(folder)?.into_iter().filter(is_marker).collect())
}

/// A reservation, as `gc` finds it.
pub(super) struct Reserved {
    pub marker: Listed,
    pub keys: Vec<String>,
    /// Whether its publisher may still be at work.
    pub is_live: bool,
}

pub(super) fn reservations(store: &Store, now: Timestamp) -> Result<Vec<Reserved>> {
    let mut found = Vec::new();
    for marker in markers_in(store, layout::PENDING)? {
        let Some((bytes, _)) = store.get(&marker.key, index::MAX_SIZE)? else { continue };
        let Ok(keys) = serde_json::from_slice::<Vec<String>>(&bytes) else { continue };
        if keys.iter().all(|key| layout::digest_in(key).is_some()) {
            let is_live = now.duration_since(marker.modified) <= RESERVATION_LIFETIME;
            found.push(Reserved { marker, keys, is_live });
        }
    }
    Ok(found)
}
