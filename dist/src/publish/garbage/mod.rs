//! `gc`: deleting what jlkiln wrote to a store, and nothing needs any more.
//!
//! A store may share its folders with other files, whatever their names. An object counts as
//! jlkiln's only if the index, a reservation or a record names it. That is why a publisher writes
//! records first.

mod history;
mod leftovers;
mod markers;

use std::collections::HashSet;
use std::time::Instant;

use jiff::Timestamp;

pub use self::leftovers::Leftover;
pub(crate) use self::markers::Reservation;
use self::markers::{COLLECTION_LIFETIME, Marker, Reserved};
use super::Publisher;
use crate::client::other_records;
use crate::index::{Index, objects};
use crate::store::{Changes, Listed, layout};
use crate::{Error, Result, files};

#[derive(Debug, Default)]
pub struct Garbage {
    pub objects: Vec<Listed>,
    /// Verdicts that left the index.
    pub forgotten: usize,
    /// Where the files of the revoked images among `objects` can still be had.
    pub leftovers: Vec<Leftover>,
}

impl Publisher<'_> {
    /// Deletes the objects that neither the index nor a publisher at work needs. That includes
    /// the files of revoked images.
    ///
    /// With `keep`, each cell's history is first cut to that many verdicts, plus its newest pass.
    pub fn collect_garbage(&self, keep: Option<usize>, dry_run: bool) -> Result<Garbage> {
        let mut index = self.existing()?;
        let mut own = objects::keys(objects::named(&index));
        let mut forgotten = 0;
        let mut forget = |index: &mut Index| {
            forgotten = keep.map_or(0, |keep| history::forget(index, keep));
            Ok(forgotten > 0)
        };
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
        let reservations = markers::reservations(self.store, now)?;
        // The index is read after the reservations, since a publisher drops its reservation once
        // the index has its objects.
        if !dry_run {
            index = self.existing()?;
        }
        own.extend(objects::keys(objects::named(&index)));
        let Sweep { garbage, reserved } = self.sweep(&index, own, reservations)?;
        if !dry_run {
            self.delete(&garbage, started)?;
        }
        let leftovers = leftovers::find(self.store, &index, &garbage, &reserved);
        Ok(Garbage { objects: garbage, forgotten, leftovers })
    }

    /// `own` has the keys that are known to be jlkiln's so far.
    fn sweep(
        &self,
        index: &Index,
        mut own: HashSet<String>,
        reservations: Vec<Reserved>,
    ) -> Result<Sweep> {
        for (digest, record) in other_records(self.store, &own)? {
            own.extend(objects::keys(objects::of_record(digest, &record)));
        }
        own.extend(reservations.iter().flat_map(|reservation| reservation.keys.clone()));
        let (live, dead): (Vec<_>, Vec<_>) =
            reservations.into_iter().partition(|reservation| reservation.is_live);
        let reserved: HashSet<&String> =
            live.iter().flat_map(|reservation| still_wanted(index, &reservation.keys)).collect();
        let needed = objects::keys(objects::needed(index));

        let mut sweep = Sweep::default();
        for folder in layout::OBJECT_FOLDERS {
            for object in self.store.list(folder)? {
                let is_draft = files::is_draft(&object.key);
                if needed.contains(&object.key) {
                    continue;
                } else if reserved.contains(&object.key) || (is_draft && !live.is_empty()) {
                    sweep.reserved.push(object);
                } else if own.contains(&object.key) || is_draft {
                    sweep.garbage.push(object);
                }
            }
        }
        sweep.garbage.extend(dead.into_iter().map(|reservation| reservation.marker));
        Ok(sweep)
    }

    fn delete(&self, garbage: &[Listed], started: Instant) -> Result<()> {
        let changes = Changes::new(self.store);
        for object in garbage {
            if started.elapsed() > COLLECTION_LIFETIME / 2 {
                return Err(Error::Unavailable(
                    "gc stopped so that publishers can go on. Run it again.".into(),
                ));
            }
            changes.delete(&object.key)?;
        }
        changes.finish()
    }
}

/// The objects of jlkiln's that the index does not need.
#[derive(Default)]
struct Sweep {
    garbage: Vec<Listed>,
    /// A publisher that may be at work has these.
    reserved: Vec<Listed>,
}

/// Those of a reservation's `keys` that its publisher can still get into `index`. It cannot list a
/// revoked image, nor any sources or layers if it has no other image.
fn still_wanted<'a>(index: &Index, keys: &'a [String]) -> Vec<&'a String> {
    let is_revoked =
        |key: &str| layout::digest_in(key).is_some_and(|it| index.revocation(it).is_some());
    let has_image = keys.iter().any(|key| key.starts_with("archives/") && !is_revoked(key));
    keys.iter().filter(|key| !is_revoked(key) && (has_image || !layout::is_large(key))).collect()
}
