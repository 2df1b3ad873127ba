//! The signed list of everything in a store. It holds enough to draw the table and choose a
//! download.

pub mod choose;
pub(crate) mod objects;
pub mod pin;
pub mod table;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::plan::{Cell, Target};
use jlkiln_matrix::record::job::JobId;
use jlkiln_matrix::record::{Isolation, Record, Startup};
use jlkiln_matrix::version::{Glibc, Version};
use jlkiln_matrix::{Blob, Digest, Status};
use serde::{Deserialize, Serialize};

use crate::format::{self, Parsed, parse_versioned};
use crate::signing::dsse::Envelope;
use crate::signing::keys::{PublicKey, SecretKey};
use crate::store::{Revision, Store, layout};
use crate::{Error, Refusal, Result};

pub const FORMAT: u32 = 2;
const ROTATION_FORMAT: u32 = 1;
pub const MAX_SIZE: u64 = 256 << 20;
const PAYLOAD_TYPE: &str = "application/vnd.jlkiln.index+json";
const ROTATION_TYPE: &str = "application/vnd.jlkiln.rotation+json";

#[derive(Clone, Debug, PartialEq)]
pub struct Index {
    pub format: u32,
    pub store: Identity,
    /// Grows by one with every change.
    pub sequence: u64,
    pub signed: Timestamp,
    pub expires: Timestamp,
    /// Oldest first, as is `verdicts`.
    pub builds: Vec<BuildEntry>,
    pub verdicts: Vec<Verdict>,
    pub revoked: Vec<Revocation>,
    /// The last sequence number at which any cell's page may have changed with no new verdict, as
    /// when `gc` dropped history.
    pub pruned: u64,
    /// The cells that have left their project's matrix.
    pub retired: BTreeSet<Cell>,
    /// The project that publishes each artifact, by the artifact's name in lower case.
    pub owners: BTreeMap<String, String>,
    /// For each project, the order whose matrix the table shows.
    pub newest_orders: BTreeMap<String, PublishedOrder>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PublishedOrder {
    pub written: Timestamp,
    /// An index that has results of it.
    pub sequence: u64,
    /// Whether `run` wrote it, so that its time is not by a staging store's clock.
    pub is_local: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// Random, so that it outlives a move to another address.
    pub id: String,
    pub name: String,
    /// Where users read the store.
    pub url: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BuildEntry {
    pub record: Digest,
    pub job: JobId,
    pub target: Target,
    pub kind: Kind,
    pub julia: Version,
    pub log: Digest,
    pub download: Option<Download>,
    pub details: Option<BuildDetails>,
}

/// What the table shows of a build, so that it needs no record for that.
#[derive(Clone, Debug, PartialEq)]
pub struct BuildDetails {
    /// The project's own version, if it is a package.
    pub version: Option<Version>,
    pub commit: Option<String>,
    /// Git's hash of the project's folder, in each commit that this is the image of.
    pub trees: BTreeSet<String>,
    /// Whether it is of the release of `version`. `None` where no such release is known.
    pub is_release: Option<bool>,
    pub seconds: f64,
    pub startup: Option<Startup>,
}

impl BuildDetails {
    pub fn of(record: &Record) -> Option<Self> {
        let job = record.build_job()?;
        Some(Self {
            version: job.project_version().cloned(),
            commit: job.origin.commit.clone(),
            trees: BTreeSet::new(),
            is_release: None,
            seconds: record.seconds,
            startup: record.image.as_ref().and_then(|image| image.startup),
        })
    }
}

impl BuildEntry {
    pub fn version(&self) -> Option<&Version> {
        self.details.as_ref()?.version.as_ref()
    }

    pub fn commit(&self) -> Option<&str> {
        self.details.as_ref()?.commit.as_deref()
    }

    pub fn is_release(&self) -> Option<bool> {
        self.details.as_ref()?.is_release
    }

    pub fn archive(&self) -> Option<Digest> {
        Some(self.download.as_ref()?.archive.sha256)
    }
}

/// A passed build's archive, and what it asks of a machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Download {
    pub archive: Blob,
    pub tree_sha1: String,
    /// The parts of each layer.
    pub layers: Vec<Vec<Blob>>,
    pub source: Blob,
    /// Whether `source` is kept out of the store.
    pub source_withheld: bool,
    /// What its workload compiled, where that is an input. It lies among the sources.
    pub trace: Option<Blob>,
    pub glibc: Option<Glibc>,
    /// The least processor that runs it.
    pub cpu: String,
    /// Whether the same inputs give the same bytes.
    pub reproducible: bool,
    pub second_build: Option<SecondBuild>,
}

impl Download {
    /// With its layers.
    pub fn size(&self) -> u64 {
        self.archive.size + self.layers.iter().flatten().map(|part| part.size).sum::<u64>()
    }

    /// `None` unless the record is of a build that passed.
    pub(crate) fn of(record: &Record) -> Option<Self> {
        let (job, image) = (record.build_job()?, record.image.as_ref()?);
        Some(Self {
            archive: image.archive.blob,
            tree_sha1: image.archive.tree_sha1.clone(),
            layers: image.archive.layers.iter().map(|layer| layer.parts.clone()).collect(),
            source: job.source.blob,
            source_withheld: job.options.withhold_sources,
            trace: image.trace().map(|trace| trace.blob),
            glibc: image.glibc,
            cpu: image.cpu_floor(job.options.cpu_baseline()),
            reproducible: image.recipe.is_some(),
            second_build: None,
        })
    }
}

/// Another builder's build of the same bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SecondBuild {
    pub record: Digest,
    pub log: Digest,
}

/// What one run found for one cell.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub cell: Cell,
    pub status: Status,
    /// The cause of a failure, or why the cell was not run.
    pub note: Option<String>,
    /// The build's record, if there was a build.
    pub build: Option<Digest>,
    pub check: Option<CheckEntry>,
    /// The index that first listed it.
    pub sequence: u64,
    pub time: Timestamp,
    /// When the order that asked for it was written.
    pub ordered: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CheckEntry {
    pub record: Digest,
    pub job: JobId,
    pub log: Digest,
    pub isolation: Option<Isolation>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Revocation {
    pub archive: Digest,
    pub reason: String,
    pub sequence: u64,
    pub time: Option<Timestamp>,
    pub scope: Scope,
}

/// What was withdrawn along with an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// Nothing. It was named by its digest.
    #[default]
    Image,
    /// Its artifact's other present images, and no earlier one.
    Present,
    /// Every image that holds something private. Their logs go too.
    Leak,
}

/// A key's statement that another key now signs this store.
#[derive(Serialize, Deserialize)]
struct Rotation {
    format: u32,
    store: String,
    next: PublicKey,
}

/// An index whose signature has been checked.
pub struct Signed {
    pub index: Index,
    pub revision: Revision,
    /// The keys from the trusted one to the one that signed.
    pub keys: Vec<PublicKey>,
    /// Why this release may not sign it again, if it holds more than `index`.
    pub(crate) loss: Option<Refusal>,
}

impl Index {
    /// Reads the index and checks that `trusted`, or a key that it handed over to, signed it.
    pub fn read(store: &Store, trusted: &PublicKey) -> Result<Option<Signed>> {
        let Some((bytes, revision)) = store.get(layout::INDEX, MAX_SIZE)? else { return Ok(None) };
        let envelope = Envelope::parse("the index", &bytes)?;
        drop(bytes);
        let mut keys = vec![*trusted];
        let mut handed_over = Vec::new();
        let mut opened = envelope.open("the index", PAYLOAD_TYPE, trusted);
        if matches!(opened, Err(Refusal::BadSignature { .. })) {
            for rotation in read_rotations(store)?.known {
                let Ok(body) = rotation.open("a rotation", ROTATION_TYPE, &keys[keys.len() - 1])
                else {
                    continue;
                };
                let rotation: Rotation = parse_versioned("a rotation", &body, ROTATION_FORMAT)?;
                keys.push(rotation.next);
                handed_over.push(rotation.store);
                if let Ok(body) = envelope.open("the index", PAYLOAD_TYPE, &rotation.next) {
                    opened = Ok(body);
                    break;
                }
            }
        }
        let Parsed { known: index, loss } =
            match format::parse::<Self>("the index", &opened?, FORMAT) {
                // Its signature holds, so it is as its publisher wrote it.
                Err(Error::Refused(Refusal::Malformed { what, reason })) => {
                    let unknown = format!("all of it ({reason})");
                    return Err(Refusal::NewerContent { what, unknown }.into());
                }
                other => other?,
            };
        if let Some(expected) = handed_over.into_iter().find(|id| *id != index.store.id) {
            return Err(Refusal::OtherStore { found: index.store.id, expected }.into());
        }
        Ok(Some(Signed { index, revision, keys, loss }))
    }

    pub fn sign(&self, key: &SecretKey) -> Vec<u8> {
        Envelope::sign(PAYLOAD_TYPE, self, key).to_bytes()
    }

    /// The statement by which `old` hands this store over to `next`.
    pub(crate) fn rotation(&self, old: &SecretKey, next: PublicKey) -> Envelope {
        Envelope::sign(
            ROTATION_TYPE,
            &Rotation { format: ROTATION_FORMAT, store: self.store.id.clone(), next },
            old,
        )
    }

    pub fn build(&self, record: Digest) -> Option<&BuildEntry> {
        self.builds.iter().rev().find(|build| build.record == record)
    }

    pub fn revocation(&self, archive: Digest) -> Option<&Revocation> {
        self.revoked.iter().find(|revocation| revocation.archive == archive)
    }

    /// The newest image that `job` made, unless it was withdrawn.
    pub fn reusable_build(&self, job: JobId) -> Option<&BuildEntry> {
        let usable = |download: &Download| self.revocation(download.archive.sha256).is_none();
        self.builds
            .iter()
            .rev()
            .find(|build| build.job == job && build.download.as_ref().is_some_and(usable))
    }

    /// The record of `job`, if every run of it passed.
    pub fn reusable_check(&self, job: JobId) -> Option<Digest> {
        let mut last = None;
        for verdict in &self.verdicts {
            match verdict.check.filter(|check| check.job == job) {
                Some(_) if verdict.status != Status::Pass => return None,
                Some(check) => last = Some(check.record),
                None => {}
            }
        }
        last
    }

    /// The records of the checks that the image of `build` has failed in `cell`.
    pub fn failed_checks(&self, cell: &Cell, build: Digest) -> impl Iterator<Item = Digest> {
        let failed = self.verdicts.iter().filter(|verdict| verdict.status.is_negative());
        let of_image = failed.filter(move |it| it.build == Some(build) && it.cell == *cell);
        of_image.filter_map(|verdict| Some(verdict.check?.record))
    }

    /// Why the image of `build` was withdrawn, if it was.
    pub fn revocation_of(&self, build: &BuildEntry) -> Option<&Revocation> {
        self.revocation(build.archive()?)
    }

    /// The images whose files the store must have. Those of a revoked one may be removed.
    pub fn downloads(&self) -> impl Iterator<Item = &Download> {
        let revoked: HashSet<Digest> = self.revoked.iter().map(|it| it.archive).collect();
        let all = self.builds.iter().filter_map(|build| build.download.as_ref());
        all.filter(move |download| !revoked.contains(&download.archive.sha256))
    }
}

pub(crate) fn read_rotations(store: &Store) -> Result<Parsed<Vec<Envelope>>> {
    let stored = store.get(layout::ROTATIONS, 1 << 20)?;
    let bytes = stored.map_or_else(|| b"[]".into(), |(bytes, _)| bytes);
    format::parse_unnumbered(layout::ROTATIONS, &bytes)
}

/// The present, in whole seconds.
pub fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).expect("a time from the clock")
}

pub(crate) fn is_rotation_by(rotation: &Envelope, key: &PublicKey) -> bool {
    rotation.open("a rotation", ROTATION_TYPE, key).is_ok()
}
