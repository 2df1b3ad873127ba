//! What came of a job. A record never changes once it is written.

pub mod input;
pub mod job;
pub mod machine;
pub mod recipe;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::job::{BuildJob, CheckJob, GpuTrace, Job};
use self::machine::Machine;
use self::recipe::{Recipe, Seal};
use crate::config::{Backend, BuilderId, Kind};
use crate::digest::{Archive, Layer};
use crate::pkg::lock::JuliaPin;
use crate::pkg::manifest::Package;
use crate::system::os::Platform;
use crate::system::processor;
use crate::version::{Capability, Glibc, Toolkit};
use crate::{Blob, Digest, Finding};

pub const FORMAT: u32 = 2;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    /// Ran, with the right result; for a CUDA cell, on a GPU.
    Pass,
    /// The project's fault, with cause and evidence.
    Fail,
    /// Hit a memory or time limit for no known cause.
    Inconclusive,
    /// A rule excludes it.
    Unsupported,
    /// No machine took it, or the infrastructure failed.
    Untested,
    /// The same bytes passed and failed on the same system.
    Flaky,
    /// Withdrawn by the publisher.
    Revoked,
}

impl Status {
    /// Whether this verdict makes a run exit with 1.
    pub fn is_negative(self) -> bool {
        matches!(self, Self::Fail | Self::Inconclusive | Self::Flaky | Self::Revoked)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub job: Job,
    pub status: Status,
    /// Root cause first.
    pub findings: Vec<Finding>,
    pub machine: Machine,
    pub isolation: Isolation,
    /// The version of the jlkiln that ran the job. The first release left this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jlkiln: Option<String>,
    pub finished: Timestamp,
    pub seconds: f64,
    /// The most memory that the job's processes held together, in bytes.
    pub peak_memory: u64,
    pub log: Blob,
    /// Present when a build passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// Present when a check ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed: Option<Observed>,
    /// Present when a build passed that counts towards a second opinion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seal: Option<Seal>,
}

impl Record {
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).expect("a record is plain data")
    }

    pub fn build_job(&self) -> Option<&BuildJob> {
        match &self.job {
            Job::Build(job) => Some(job),
            Job::Check(_) => None,
        }
    }

    /// The backend that really built the image, if there is one.
    pub fn backend(&self) -> Option<Backend> {
        let asked = self.build_job()?.options.backend;
        Some(self.image.as_ref()?.backend.unwrap_or(asked))
    }

    pub fn fallback_reason(&self) -> Option<&str> {
        self.image.as_ref()?.fallback_reason.as_deref()
    }

    pub fn recipe(&self) -> Option<&Recipe> {
        self.image.as_ref()?.recipe.as_ref()
    }

    pub fn irreproducible_reason(&self) -> Option<&str> {
        self.image.as_ref()?.irreproducible_reason.as_deref()
    }

    /// The machine that says it built this.
    pub fn builder(&self) -> Option<BuilderId> {
        Some(BuilderId::of(&self.seal.as_ref()?.key))
    }

    pub fn check_job(&self) -> Option<&CheckJob> {
        match &self.job {
            Job::Check(job) => Some(job),
            Job::Build(_) => None,
        }
    }
}

/// A record, and the digest under which it is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredRecord {
    pub digest: Digest,
    pub record: Record,
}

/// How well a job was kept from the rest of its machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Isolation {
    /// Only the system's own folders and the job's are visible.
    Bubblewrap,
    /// A private mount namespace, with known folders covered. A check has a private network too, if
    /// `ip` is installed. The host's processes stay visible.
    Unshare,
    /// A clean environment and an empty home, nothing more.
    Environment,
}

impl Isolation {
    pub fn strongest_on(platform: Platform) -> Self {
        if platform.is_windows() { Self::Environment } else { Self::Bubblewrap }
    }

    /// Whether this hides all that `other` hides.
    pub fn is_at_least(self, other: Self) -> bool {
        let strength = |isolation| match isolation {
            Self::Environment => 0,
            Self::Unshare => 1,
            Self::Bubblewrap => 2,
        };
        strength(self) >= strength(other)
    }
}

/// What a build made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub archive: Archive,
    /// The newest glibc that any of its binaries asks for.
    pub glibc: Option<Glibc>,
    /// The level of x86-64 that the libraries which it carries need, where they say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_level: Option<u8>,
    /// The packages whose code is in the image.
    pub packages: Vec<Package>,
    /// The methods that were kept out of the native code.
    pub repaired: Vec<String>,
    /// The backend that built it. Where this is absent, it was the one in the job's options.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<Backend>,
    /// Why it is a whole image, where a chained one was preferred.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback_reason: Option<String>,
    /// The trace that it was compiled from, which may be an earlier build's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_trace: Option<GpuTrace>,
    /// Present if the workload launched a kernel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernels: Option<Kernels>,
    /// Present if the image is reproducible.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipe: Option<Recipe>,
    /// Why it is not, where that was preferred.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub irreproducible_reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub startup: Option<Startup>,
    /// What takes the most room in an install, the largest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub largest: Vec<Share>,
}

/// The different kernels of a workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernels {
    pub launched: u32,
    /// Those whose machine code is in the image.
    pub shipped: u32,
    /// The GPUs that each shipped kernel was compiled for. A check runs only those of its own GPU.
    pub capabilities: Vec<Capability>,
}

/// Some of an image's files, such as one artifact's, and their size when they are unpacked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub name: String,
    pub size: u64,
}

/// The seconds that Julia took to start and to load the packages, once, on the machine that built.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Startup {
    pub image: f64,
    /// With every package precompiled.
    pub stock: f64,
}

impl Image {
    /// The least processor that runs it. `baseline` is its own lowest CPU target.
    pub fn cpu_floor(&self, baseline: &str) -> String {
        match self.cpu_level {
            Some(level) if level > processor::level_of(baseline) => format!("x86-64-v{level}"),
            _ => baseline.into(),
        }
    }

    /// The archive of the workload's trace, if it was kept.
    pub fn trace(&self) -> Option<&Archive> {
        let on_gpu = self.gpu_trace.as_ref().map(|trace| &trace.files);
        on_gpu.or(self.recipe.as_ref().and_then(|recipe| recipe.trace.as_ref()))
    }
}

/// What a check saw from outside the program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    pub exit_code: Option<i32>,
    /// Every shared library that was mapped.
    pub libraries: Vec<String>,
    /// How the GPU was seen to be used, if it was.
    pub gpu_use: Option<String>,
    /// The launches that the driver accepted, where they were counted. A graph counts as one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_launches: Option<u64>,
    /// The `libcuda` that was loaded, which may be a JLL's and not the host's.
    pub driver_library: Option<String>,
}

/// `jlkiln-bundle.json`, at the top of every download.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub format: u32,
    pub name: String,
    pub kind: Kind,
    pub trim: bool,
    pub julia: JuliaPin,
    pub cuda: Option<Toolkit>,
    /// The packages that were asked for, each of which must load.
    pub roots: Vec<Package>,
    /// Where the bundle was put together. A program that still looks there has a path baked in.
    pub build_root: String,
    /// The version of the jlkiln that built it. The first release left this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jlkiln: Option<String>,
    /// An app's commands, each with its flags for Julia. The one named as the app may be left out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub executables: BTreeMap<String, Vec<String>>,
    /// The digest of the machine code in Julia's own sysimage, if this one uses it and has no copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub borrowed_image: Option<Digest>,
    /// With these in the archive, its digest stands for the whole image.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Layer>,
}

impl Bundle {
    pub const FORMAT: u32 = 2;
    pub const FILE_NAME: &str = "jlkiln-bundle.json";

    /// The names of an app's commands, with the app's own first. Another kind has none.
    pub fn commands(&self) -> Vec<&str> {
        if self.kind != Kind::App {
            return Vec::new();
        }
        let others = self.executables.keys().filter(|name| **name != self.name);
        [&self.name].into_iter().chain(others).map(String::as_str).collect()
    }
}
