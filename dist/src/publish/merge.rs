//! Adding results to the index, without taking users back to an older or a revoked image.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::record::job::Revision;
use jlkiln_matrix::version::Version;
use jlkiln_matrix::{Digest, Status};

use super::batch::Batch;
use crate::index::{BuildEntry, Index, Verdict};

/// What a publisher needs to know of the order that its results answer.
#[derive(Clone, Debug)]
pub struct OrderInfo {
    pub project: String,
    pub written: Timestamp,
    /// Whether `run` wrote it, so that its time is not by a staging store's clock.
    pub is_local: bool,
    /// The sequence number of the index that it was written against, or 0.
    pub known_sequence: u64,
    /// The project's whole matrix.
    pub cells: BTreeSet<Cell>,
    /// Whether the config names its systems. If not, each machine adds its own to the table.
    pub lists_systems: bool,
    /// Whether it may replace another project's artifacts that have the names of its own.
    pub takes_over: bool,
    /// Git's hash of the project's folder, if the sources are those of a commit.
    pub tree: Option<String>,
    /// What the project's tags name.
    pub releases: BTreeMap<Version, Revision>,
}

impl OrderInfo {
    /// Whether an order that was `written` then, and had results in the index `sequence`, is newer.
    /// What was in the index when this one was written is older, whatever the clocks say.
    pub(crate) fn is_older_than(&self, written: Timestamp, sequence: u64) -> bool {
        sequence > self.known_sequence && written > self.written
    }
}

/// Why a verdict is left out of the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Objection {
    Superseded,
    Revoked,
}

impl Objection {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Superseded => {
                "a newer order has published theirs. To go back to these sources, run them anew."
            }
            Self::Revoked => {
                "their image was revoked. Change the project, or build it again with `--force`."
            }
        }
    }
}

/// For each of `verdicts`, what speaks against adding it to `index`.
pub(crate) fn objections(
    index: &Index,
    batch: &Batch<'_>,
    verdicts: &[Verdict],
    order: Option<&OrderInfo>,
) -> Vec<Option<Objection>> {
    let revoked = batch.builds.iter().filter(|build| is_revoked(index, batch, build));
    let revoked: HashSet<Digest> = revoked.map(|build| build.record).collect();
    let mut newer: HashMap<&Cell, Vec<&Verdict>> = HashMap::new();
    for verdict in &index.verdicts {
        let written = verdict.ordered.unwrap_or(verdict.time);
        if order.is_some_and(|order| order.is_older_than(written, verdict.sequence)) {
            newer.entry(&verdict.cell).or_default().push(verdict);
        }
    }
    let objection = |verdict: &Verdict| {
        let mut newer = newer.get(&verdict.cell).into_iter().flatten();
        if verdict.build.is_some_and(|build| revoked.contains(&build)) {
            Some(Objection::Revoked)
        } else if newer.any(|newer| supersedes(newer, verdict)) {
            Some(Objection::Superseded)
        } else {
            None
        }
    };
    verdicts.iter().map(objection).collect()
}

/// A verdict on the same image is evidence however late it comes, and an untested one replaces no
/// other kind.
fn supersedes(newer: &Verdict, older: &Verdict) -> bool {
    newer.build != older.build
        && (newer.status != Status::Untested || older.status == Status::Untested)
}

/// Whether `build` was revoked, or is a revoked image made again with no change and no `--force`.
fn is_revoked(index: &Index, batch: &Batch<'_>, build: &BuildEntry) -> bool {
    if index.revoked.is_empty() {
        return false;
    }
    let is_forced = batch.records[&build.record].0.build_job().is_some_and(|job| job.fresh);
    let last_image = index.builds.iter().rfind(|it| it.job == build.job && it.download.is_some());
    let is_repeat = !is_forced && last_image.is_some_and(|it| index.revocation_of(it).is_some());
    is_repeat || index.revocation_of(build).is_some()
}

/// Adds what is news, and says whether there was any. Adding the same twice changes nothing.
pub(crate) fn add(index: &mut Index, builds: &[BuildEntry], verdicts: &[Verdict]) -> bool {
    let before = (index.builds.len(), index.verdicts.len());
    let mut unknown: HashSet<Digest> = verdicts.iter().filter_map(|it| it.build).collect();
    for known in &index.builds {
        unknown.remove(&known.record);
    }
    index.builds.extend(builds.iter().filter(|build| unknown.contains(&build.record)).cloned());

    // An untested verdict replaces no other kind, so each kind is compared with its own latest.
    fn kind(verdict: &Verdict) -> (&Cell, bool) {
        (&verdict.cell, verdict.status == Status::Untested)
    }
    let latest: HashMap<_, &Verdict> =
        index.verdicts.iter().map(|verdict| (kind(verdict), verdict)).collect();
    let is_news =
        |new: &&Verdict| latest.get(&kind(new)).is_none_or(|old| !says_the_same(old, new));
    let sequence = index.sequence;
    let news: Vec<Verdict> =
        verdicts.iter().filter(is_news).map(|new| Verdict { sequence, ..new.clone() }).collect();
    index.verdicts.extend(news);
    before != (index.builds.len(), index.verdicts.len())
}

fn says_the_same(one: &Verdict, other: &Verdict) -> bool {
    let record = |verdict: &Verdict| verdict.check.map(|check| check.record);
    (one.status, &one.note, one.build, record(one))
        == (other.status, &other.note, other.build, record(other))
}
