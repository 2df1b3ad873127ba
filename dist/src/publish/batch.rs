//! From a run's results to index entries.

use std::collections::HashMap;

use jlkiln_matrix::finding::first_error;
use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::record::Record;
use jlkiln_matrix::{Blob, Digest, Status};

use super::CellResult;
use crate::index::objects::{self, Object};
use crate::index::{self, BuildDetails, BuildEntry, CheckEntry, Download, SecondBuild, Verdict};
use crate::store::records::read_record_and_blob;
use crate::store::{Store, layout};
use crate::{Refusal, Result};

/// The records behind a set of results. Every status in the index is read from a record, not taken
/// on trust.
pub(crate) struct Batch<'a> {
    staging: &'a Store,
    store: &'a Store,
    pub records: HashMap<Digest, (Record, Blob)>,
    pub builds: Vec<BuildEntry>,
}

impl<'a> Batch<'a> {
    pub fn new(staging: &'a Store, store: &'a Store) -> Self {
        Self { staging, store, records: HashMap::new(), builds: Vec::new() }
    }

    /// The objects that must be copied to the store before an index may name these records.
    pub fn objects(&self) -> HashMap<String, Blob> {
        let mut blobs = HashMap::new();
        for (digest, (record, own_blob)) in &self.records {
            for object in objects::of_record(*digest, record) {
                let blob = match object {
                    Object::Record(_) => *own_blob,
                    Object::Log(_) => record.log,
                    Object::Archive(blob) | Object::Layer(blob) | Object::Source(blob) => blob,
                    Object::Attestation(_) => continue,
                };
                blobs.insert(object.key(), blob);
            }
        }
        blobs
    }

    fn load(&mut self, digest: Digest) -> Result<&Record> {
        if !self.records.contains_key(&digest) {
            let key = layout::record(digest);
            let holder = if self.staging.exists(&key)? { self.staging } else { self.store };
            let (record, blob) = read_record_and_blob(holder, digest)?;
            self.builds.extend(build_entry(digest, &record));
            self.records.insert(digest, (record, blob));
        }
        Ok(&self.records[&digest].0)
    }

    /// Notes the record `digest` beside the build that it repeats, if that is one of this batch's.
    pub fn add_second_build(&mut self, digest: Digest) -> Result<()> {
        let (record, blob) = read_record_and_blob(self.staging, digest)?;
        let first = record.build_job().and_then(|job| job.repeats.as_ref());
        let first = self.builds.iter_mut().find(|it| Some(it.record) == first.map(|it| it.record));
        let Some(download) = first.and_then(|build| build.download.as_mut()) else { return Ok(()) };
        if record.image.as_ref().is_none_or(|image| image.archive.blob != download.archive) {
            let reason = "it made other bytes than the build that it repeats".into();
            return Err(Refusal::Malformed { what: layout::record(digest), reason }.into());
        }
        download.second_build = Some(SecondBuild { record: digest, log: record.log.sha256 });
        self.records.insert(digest, (record, blob));
        Ok(())
    }

    pub fn verdict(&mut self, result: &CellResult) -> Result<Verdict> {
        let bare = |cell: &Cell, status, note: Option<&String>, build| {
            let time = index::now();
            Verdict {
                cell: cell.clone(),
                status,
                note: note.cloned(),
                build,
                check: None,
                sequence: 0,
                time,
                ordered: None,
            }
        };
        let cause =
            |record: &Record| first_error(&record.findings).map(|finding| finding.cause.clone());
        let unfit = |digest: Digest, reason: &str| Refusal::Malformed {
            what: layout::record(digest),
            reason: reason.into(),
        };
        match result {
            CellResult::Unsupported { cell, reason } => {
                Ok(bare(cell, Status::Unsupported, Some(reason), None))
            }
            CellResult::Untested { cell, reason, build } => {
                if let Some(build) = build {
                    self.load(*build)?;
                }
                Ok(bare(cell, Status::Untested, Some(reason), *build))
            }
            CellResult::BuildFailed { cell, build } => {
                let record = self.load(*build)?;
                if !record.status.is_negative()
                    || record.build_job().is_none_or(|job| job.target != cell.target())
                {
                    return Err(unfit(*build, "it is not a failed build of this cell").into());
                }
                Ok(Verdict {
                    time: record.finished,
                    ..bare(cell, record.status, cause(record).as_ref(), Some(*build))
                })
            }
            CellResult::Checked { check } => {
                let record = self.load(*check)?.clone();
                let job = record.check_job().ok_or_else(|| unfit(*check, "it is not a check"))?;
                let build = self.load(job.build)?;
                let same_bytes =
                    build.image.as_ref().is_some_and(|image| image.archive == job.archive);
                if !same_bytes
                    || build.build_job().is_none_or(|built| built.target != job.cell.target())
                {
                    return Err(unfit(*check, "it checked other bytes than its build made").into());
                }
                if let Some(reason) = record.machine.mismatch(&job.cell) {
                    return Err(
                        unfit(*check, &format!("it ran on the wrong machine: {reason}")).into()
                    );
                }
                Ok(Verdict {
                    check: Some(CheckEntry {
                        record: *check,
                        job: record.job.id(),
                        log: record.log.sha256,
                        isolation: Some(record.isolation),
                    }),
                    time: record.finished,
                    ..bare(&job.cell, record.status, cause(&record).as_ref(), Some(job.build))
                })
            }
        }
    }
}

fn build_entry(digest: Digest, record: &Record) -> Option<BuildEntry> {
    let job = record.build_job()?;
    Some(BuildEntry {
        record: digest,
        job: record.job.id(),
        target: job.target.clone(),
        kind: job.options.kind,
        julia: job.julia.version.clone(),
        log: record.log.sha256,
        details: BuildDetails::of(record),
        download: Download::of(record),
    })
}
