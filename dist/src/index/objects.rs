//! The objects that belong to an image, a record and an index. Publishing, `verify` and `gc` all
//! go by these lists.

use std::collections::HashSet;

use jlkiln_matrix::record::Record;
use jlkiln_matrix::{Blob, Digest};

use super::{Download, Index, Scope};
use crate::store::layout;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Object {
    Record(Digest),
    Log(Digest),
    Archive(Blob),
    /// One part of a layer. Many images may have it.
    Layer(Blob),
    Source(Blob),
    /// The provenance of the archive with this digest.
    Attestation(Digest),
}

impl Object {
    pub fn key(self) -> String {
        match self {
            Self::Record(digest) => layout::record(digest),
            Self::Log(digest) => layout::log(digest),
            Self::Archive(blob) => layout::archive(blob.sha256),
            Self::Layer(part) => layout::layer(part.sha256),
            Self::Source(blob) => layout::source(blob.sha256),
            Self::Attestation(archive) => layout::attestation(archive),
        }
    }
}

pub(crate) fn of_image(download: &Download) -> Vec<Object> {
    let mut objects =
        vec![Object::Archive(download.archive), Object::Attestation(download.archive.sha256)];
    objects.extend(download.layers.iter().flatten().copied().map(Object::Layer));
    if !download.source_withheld {
        objects.push(Object::Source(download.source));
    }
    objects.extend(download.trace.map(Object::Source));
    objects
}

/// A failed build's sources stay out: they may be what holds a secret.
pub(crate) fn of_record(digest: Digest, record: &Record) -> Vec<Object> {
    let mut objects = vec![Object::Record(digest), Object::Log(record.log.sha256)];
    objects.extend(Download::of(record).iter().flat_map(of_image));
    objects
}

/// Every object that the store must have. One may be listed twice.
pub(crate) fn needed(index: &Index) -> Vec<Object> {
    let leaks = index.revoked.iter().filter(|revocation| revocation.scope == Scope::Leak);
    let leaks: HashSet<Digest> = leaks.map(|revocation| revocation.archive).collect();
    let mut objects = of_jobs(index, &leaks);
    objects.extend(index.downloads().flat_map(of_image));
    objects
}

/// Every object that the index names, those of revoked images too.
pub(crate) fn named(index: &Index) -> Vec<Object> {
    let mut objects = of_jobs(index, &HashSet::new());
    objects.extend(index.builds.iter().flat_map(|build| &build.download).flat_map(of_image));
    objects
}

/// Each job's record, and its log unless the job made or checked one of the archives in `leaks`.
fn of_jobs(index: &Index, leaks: &HashSet<Digest>) -> Vec<Object> {
    let mut leaked_builds = HashSet::new();
    let mut jobs = Vec::new();
    for build in &index.builds {
        if build.archive().is_some_and(|archive| leaks.contains(&archive)) {
            leaked_builds.insert(Some(build.record));
        }
        jobs.push((Some(build.record), build.record, build.log));
        if let Some(second) = build.download.as_ref().and_then(|download| download.second_build) {
            jobs.push((Some(build.record), second.record, second.log));
        }
    }
    for verdict in &index.verdicts {
        jobs.extend(verdict.check.map(|check| (verdict.build, check.record, check.log)));
    }
    let mut objects = Vec::new();
    for (build, record, log) in jobs {
        objects.push(Object::Record(record));
        if !leaked_builds.contains(&build) {
            objects.push(Object::Log(log));
        }
    }
    objects
}

pub(crate) fn keys(objects: impl IntoIterator<Item = Object>) -> HashSet<String> {
    objects.into_iter().map(Object::key).collect()
}
