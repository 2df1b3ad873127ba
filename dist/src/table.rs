//! The compatibility table: each cell's present status, derived from its history.

use std::collections::{BTreeMap, HashMap};

use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::version::Version;
use jlkiln_matrix::{Digest, Status};
use serde::Serialize;

use crate::index::{BuildEntry, Download, Index, Verdict};
use crate::store::layout;

/// A verdict, seen in the light of all that came after it.
#[derive(Clone, Copy, Debug)]
pub struct Standing<'a> {
    pub verdict: &'a Verdict,
    pub status: Status,
    pub build: Option<&'a BuildEntry>,
    /// The cause of a failure, the rule that excludes the cell, or the reason for a revocation.
    pub note: Option<&'a str>,
}

impl<'a> Standing<'a> {
    pub fn download(&self) -> Option<&'a Download> {
        self.build?.download.as_ref()
    }
}

#[derive(Clone, Debug)]
pub struct Row<'a> {
    pub cell: &'a Cell,
    pub current: Standing<'a>,
    /// Oldest first.
    pub history: Vec<Standing<'a>>,
}

/// A row as `status --json` and `table.json` give it.
#[derive(Clone, Debug, Serialize)]
pub struct Summary<'a> {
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
    pub sha256: Option<Digest>,
    pub size: Option<u64>,
}

impl<'a> Row<'a> {
    pub fn summary(&self) -> Summary<'a> {
        let Standing { verdict, status, build, note } = self.current;
        let archive = self.current.download().filter(|_| status == Status::Pass).map(|download| download.archive);
        Summary {
            cell: self.cell,
            status,
            note,
            julia_version: build.map(|build| &build.julia),
            time: verdict.time,
            record: verdict.check.map(|check| check.record).or(verdict.build),
            archive: archive.map(|blob| layout::archive(blob.sha256)),
            sha256: archive.map(|blob| blob.sha256),
            size: archive.map(|blob| blob.size),
        }
    }
}

/// One row for each cell, in the cells' order.
pub fn rows(index: &Index) -> Vec<Row<'_>> {
    let builds: HashMap<Digest, &BuildEntry> = index.builds.iter().map(|build| (build.record, build)).collect();
    let revoked: HashMap<Digest, &str> = index.revoked.iter().map(|r| (r.archive, r.reason.as_str())).collect();
    let mut outcomes = HashMap::new();
    for (status, check) in index.verdicts.iter().filter_map(|verdict| Some((verdict.status, verdict.check?))) {
        let (passed, failed) = outcomes.entry(check.job).or_insert((false, false));
        *passed |= status == Status::Pass;
        *failed |= status.is_negative();
    }
    let mut histories: BTreeMap<&Cell, Vec<Standing<'_>>> = BTreeMap::new();
    for verdict in &index.verdicts {
        let build = verdict.build.and_then(|record| builds.get(&record).copied());
        let mut standing = Standing { verdict, status: verdict.status, build, note: verdict.note.as_deref() };
        if let Some(reason) = standing.download().and_then(|download| revoked.get(&download.archive.sha256)) {
            if verdict.status != Status::Untested {
                (standing.status, standing.note) = (Status::Revoked, Some(*reason));
            }
        } else if verdict.check.is_some_and(|check| outcomes[&check.job] == (true, true)) {
            (standing.status, standing.note) = (Status::Flaky, Some("the same bytes both passed and failed here"));
        }
        histories.entry(&verdict.cell).or_default().push(standing);
    }
    let row = |(cell, history): (_, Vec<_>)| {
        let tested = history.iter().rev().find(|standing: &&Standing<'_>| standing.status != Status::Untested);
        Row { cell, current: *tested.unwrap_or(&history[history.len() - 1]), history }
    };
    histories.into_iter().map(row).collect()
}
