//! The compatibility table: each cell's present status, derived from its history.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::record::Isolation;
use jlkiln_matrix::record::job::JobId;
use jlkiln_matrix::version::Version;
use jlkiln_matrix::{Blob, Digest, Status};
use serde::Serialize;

use super::{BuildEntry, CheckEntry, Download, Index, Verdict};
use crate::store::layout;

/// A verdict, seen in the light of all that came after it.
#[derive(Clone, Copy, Debug)]
pub struct TableEntry<'a> {
    pub verdict: &'a Verdict,
    pub status: Status,
    pub build: Option<&'a BuildEntry>,
    /// The cause of a failure, the rule that excludes the cell, or the reason for a revocation.
    pub note: Option<&'a str>,
    /// An untested verdict keeps its status when its image is revoked.
    pub is_revoked: bool,
}

impl<'a> TableEntry<'a> {
    pub fn download(&self) -> Option<&'a Download> {
        self.build?.download.as_ref()
    }

    /// The download, if the cell passes with it.
    pub fn offered(&self) -> Option<&'a Download> {
        if self.status == Status::Pass { self.download() } else { None }
    }
}

#[derive(Clone, Debug)]
pub struct Row<'a> {
    pub cell: &'a Cell,
    pub current: TableEntry<'a>,
    /// Oldest first.
    pub history: Vec<TableEntry<'a>>,
    /// The newest image that passed here, unless it or a later one was revoked.
    pub last_good: Option<TableEntry<'a>>,
    /// Whether the cell has left its project's matrix.
    pub is_retired: bool,
}

/// A row as `status --json` and `table.json` give it.
#[derive(Clone, Debug, Serialize)]
pub struct CellSummary<'a> {
    #[serde(flatten)]
    pub cell: &'a Cell,
    pub status: Status,
    pub note: Option<&'a str>,
    pub julia_version: Option<&'a Version>,
    pub time: jiff::Timestamp,
    /// The check's record, or else the build's.
    pub record: Option<Digest>,
    /// The download's path in the store, for a cell that passes.
    pub archive: Option<String>,
    /// The parts of each of its layers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Vec<String>>,
    pub sha256: Option<Digest>,
    /// With its layers.
    pub size: Option<u64>,
    /// The download that is on offer though the cell does not pass.
    pub last_good_archive: Option<String>,
    /// The project's version and commit.
    pub version: Option<&'a Version>,
    pub commit: Option<&'a str>,
    /// Whether the image is of that version's release. `None` where no such release is known.
    pub release: Option<bool>,
}

impl<'a> Row<'a> {
    fn new(cell: &'a Cell, history: Vec<TableEntry<'a>>, is_retired: bool) -> Self {
        let mut row =
            Self { cell, current: current(&history), history, last_good: None, is_retired };
        if row.current.status != Status::Unsupported {
            let failed = row.failed_builds(Status::is_negative);
            let newest_first = row.history.iter().rev();
            let last_good =
                newest_first.take_while(|entry| entry.status != Status::Revoked).find(|entry| {
                    entry.status == Status::Pass && !failed.contains(&entry.verdict.build)
                });
            row.last_good = last_good.copied();
        }
        row
    }

    /// The row as it would be if only the builds that are `wanted` had been made. A cell that has
    /// left the matrix still offers those.
    pub(crate) fn narrowed(&self, wanted: impl Fn(&BuildEntry) -> bool) -> Option<Self> {
        let mut history = self.history.clone();
        history.retain(|entry| entry.build.is_some_and(&wanted));
        (!history.is_empty()).then(|| Self::new(self.cell, history, false))
    }

    /// The newest image, if it was never checked in this cell and is not revoked.
    pub(crate) fn unchecked_image(&self) -> Option<&TableEntry<'a>> {
        let newest = self.history.iter().rfind(|entry| entry.download().is_some())?;
        let mut same_image =
            self.history.iter().filter(|it| it.verdict.build == newest.verdict.build);
        same_image.all(|it| it.status == Status::Untested && !it.is_revoked).then_some(newest)
    }

    /// The builds whose latest check in this cell has a status that `is_failure`.
    pub(crate) fn failed_builds(
        &self,
        is_failure: impl Fn(Status) -> bool,
    ) -> BTreeSet<Option<Digest>> {
        let checks = self.history.iter().filter(|entry| entry.verdict.check.is_some());
        let latest: BTreeMap<_, _> =
            checks.map(|entry| (entry.verdict.build, entry.status)).collect();
        latest
            .into_iter()
            .filter(|(_, status)| is_failure(*status))
            .map(|(build, _)| build)
            .collect()
    }

    pub fn summary(&self) -> CellSummary<'a> {
        let TableEntry { verdict, status, build, note, .. } = self.current;
        let offered = self.current.offered();
        let archive = offered.map(|download| download.archive);
        let layers = offered.iter().flat_map(|download| &download.layers);
        let keys = |parts: &Vec<Blob>| parts.iter().map(|it| layout::layer(it.sha256)).collect();
        let last_good = self.last_good.and_then(|it| it.download()).filter(|_| archive.is_none());
        CellSummary {
            cell: self.cell,
            status,
            note,
            julia_version: build.map(|build| &build.julia),
            time: verdict.time,
            record: verdict.check.map(|check| check.record).or(verdict.build),
            archive: archive.map(|blob| layout::archive(blob.sha256)),
            sha256: archive.map(|blob| blob.sha256),
            layers: layers.map(keys).collect(),
            size: offered.map(Download::size),
            last_good_archive: last_good.map(|download| layout::archive(download.archive.sha256)),
            version: build.and_then(BuildEntry::version),
            commit: build.and_then(BuildEntry::commit),
            release: build.and_then(BuildEntry::is_release),
        }
    }
}

/// How all the runs of one check went.
#[derive(Default)]
struct Runs {
    /// The strongest isolation that it passed under.
    passed_under: Option<Isolation>,
    has_failed: bool,
}

impl Runs {
    fn add(&mut self, status: Status, check: CheckEntry) {
        self.has_failed |= status.is_negative();
        let isolation = check.isolation.unwrap_or(Isolation::Bubblewrap);
        let is_strongest = self.passed_under.is_none_or(|known| isolation.is_at_least(known));
        if status == Status::Pass && is_strongest {
            self.passed_under = Some(isolation);
        }
    }

    /// Whether another run went the other way. A pass under weaker isolation does not contradict a
    /// failure: the program needs something that was then in reach.
    fn contradict(&self, status: Status, check: CheckEntry) -> bool {
        if status == Status::Pass {
            return self.has_failed;
        }
        let isolation = check.isolation.unwrap_or(Isolation::Environment);
        self.passed_under.is_some_and(|passed| passed.is_at_least(isolation))
    }
}

/// The newest verdict of a run. An untested one counts only if there is no other, or if it is of a
/// newer image than the one that failed.
fn current<'a>(history: &[TableEntry<'a>]) -> TableEntry<'a> {
    let Some(last_run) = history.iter().rposition(|entry| entry.status != Status::Untested) else {
        return history[history.len() - 1];
    };
    let tested = history[last_run];
    let newer_image = history[last_run + 1..].iter().rfind(|entry| entry.download().is_some());
    match newer_image {
        Some(newer)
            if tested.status.is_negative() && newer.verdict.build != tested.verdict.build =>
        {
            *newer
        }
        _ => tested,
    }
}

/// One row for each cell that is in a matrix, in the cells' order.
pub fn rows(index: &Index) -> Vec<Row<'_>> {
    all_rows(index).into_iter().filter(|row| !row.is_retired).collect()
}

/// As [`rows`], with the retired cells too.
pub fn all_rows(index: &Index) -> Vec<Row<'_>> {
    let builds: HashMap<Digest, &BuildEntry> =
        index.builds.iter().map(|build| (build.record, build)).collect();
    let revoked: HashMap<Digest, &str> =
        index.revoked.iter().map(|r| (r.archive, r.reason.as_str())).collect();
    let mut runs: HashMap<JobId, Runs> = HashMap::new();
    for verdict in &index.verdicts {
        if let Some(check) = verdict.check {
            runs.entry(check.job).or_default().add(verdict.status, check);
        }
    }
    let mut histories: BTreeMap<&Cell, Vec<TableEntry<'_>>> = BTreeMap::new();
    for verdict in &index.verdicts {
        let build = verdict.build.and_then(|record| builds.get(&record).copied());
        let mut entry = TableEntry {
            verdict,
            status: verdict.status,
            build,
            note: verdict.note.as_deref(),
            is_revoked: false,
        };
        if let Some(reason) =
            entry.download().and_then(|download| revoked.get(&download.archive.sha256))
        {
            entry.is_revoked = true;
            if verdict.status != Status::Untested {
                entry.status = Status::Revoked;
                entry.note = Some(*reason);
            }
        } else if verdict
            .check
            .is_some_and(|check| runs[&check.job].contradict(verdict.status, check))
        {
            entry.status = Status::Flaky;
            entry.note = Some("the same bytes both passed and failed here");
        }
        histories.entry(&verdict.cell).or_default().push(entry);
    }
    let row = |(cell, history)| Row::new(cell, history, index.retired.contains(cell));
    histories.into_iter().map(row).collect()
}
