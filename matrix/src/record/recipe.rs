//! What it takes to build an image again to the byte, and when two builds vouch for each other.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::Record;
use crate::Digest;
use crate::config::BuilderId;
use crate::digest::Archive;

/// The inputs of a reproducible build that its job does not hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// The part of the image's seed that follows from the job.
    pub seed: Digest,
    /// Those of the process that wrote the image. Format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Conditions>,
    /// How many parts Julia cut the image into.
    pub image_threads: usize,
    /// Where the build saw its own folder.
    pub folder: String,
    /// What stood in for the builder's own variables.
    pub variables: BTreeMap<String, String>,
    /// What the workload compiled, unless that is the image's GPU trace. It lies among a store's
    /// sources.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Archive>,
    /// The hashes of the lazy artifacts that were seen in use, and so shipped.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub used_artifacts: BTreeSet<String>,
    /// Each cache comes after those that it depends on.
    pub caches: Vec<Cache>,
}

/// The precompile cache of a package or an extension.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cache {
    pub package: String,
    /// Two extensions may have one name. Format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// Those of the process that wrote the cache. Format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Conditions>,
    /// The digest is no input. It shows where two builds part.
    pub sha256: Digest,
}

/// What a process found of its machine and its moment. With the same, it writes the same bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    /// `Sys.CPU_THREADS`.
    pub cores: usize,
    /// The seed of its random numbers.
    pub seed: Digest,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clock: Vec<ClockReading>,
}

/// The time that a process got when it had read the clock `reads` times before.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClockReading {
    pub reads: u64,
    /// Since 1970.
    pub nanoseconds: u64,
}

impl Conditions {
    /// With a clock that stands at the start of `date`, in UTC.
    pub fn on(date: Date, cores: usize, seed: Digest) -> Self {
        let since_1970 = date.duration_since(Date::constant(1970, 1, 1));
        let nanoseconds = u64::try_from(since_1970.as_nanos()).unwrap_or_default();
        Self { cores, seed, clock: vec![ClockReading { reads: 0, nanoseconds }] }
    }
}

impl Recipe {
    /// The first package whose cache is not one of `other`'s.
    pub fn first_other_cache(&self, other: &Self) -> Option<&str> {
        Some(&self.caches.iter().find(|cache| !other.caches.contains(cache))?.package)
    }
}

/// The build that a job is to repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Original {
    pub record: Digest,
    pub archive: Archive,
    pub recipe: Recipe,
}

/// A machine's signature on [`claim`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seal {
    /// In PEM form.
    pub key: String,
    pub signature: String,
}

/// What a machine signs: that this job gave this image. The job of a second build names the record
/// of the first, so its seal covers that too.
pub fn claim(record: &Record) -> Digest {
    Digest::of_json(&("jlkiln build", record.job.id(), &record.image))
}

/// Why `record`, whose seal has been verified, does not count towards a second opinion. `first` is
/// the build that it repeats, if it is the second. An empty list of `builders` allows any.
pub fn objection(
    record: &Record,
    first: Option<&Record>,
    builders: &[BuilderId],
) -> Option<String> {
    let Some(builder) = record.builder() else {
        return Some("its machine did not sign it. Upgrade jlkiln there".into());
    };
    if !builders.is_empty() && !builders.contains(&builder) {
        return Some(format!("its machine, {builder}, is not in `publish.builders`"));
    }
    let first = first?;
    let archive = |record: &Record| record.image.as_ref().map(|image| image.archive.clone());
    if first.builder() == Some(builder) {
        Some("the machine that built the image cannot give the second opinion".into())
    } else if archive(record) != archive(first) {
        Some("it passed with other bytes than the first build's".into())
    } else {
        None
    }
}
