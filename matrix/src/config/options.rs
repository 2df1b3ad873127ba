//! The two halves of an artifact that a build and a check depend on. Records store them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::artifact::ExecutableCheck;
use super::choices::{Backend, Compile, Kind, Leaks, Reproducible};
use super::scripts::Scripts;
use crate::version::Capability;

pub const CHECK_BOUNDS: &str = "--check-bounds=yes";

/// Everything in an artifact that can change its image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildOptions {
    pub kind: Kind,
    pub trim: bool,
    pub packages: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub executables: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub julia_flags: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withhold_sources: bool,
    #[serde(default)]
    pub workload: Scripts,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub statements: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub workload_gpu: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_capabilities: Option<Vec<Capability>>,
    /// The names of the lazy artifacts to download. `None` means all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lazy_artifacts: Option<Vec<String>>,
    /// Whether a lazy artifact is shipped only if it is used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub omit_unused_artifacts: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub layers: bool,
    pub leaks: Leaks,
    pub compile: Compile,
    #[serde(default, skip_serializing_if = "Backend::is_native")]
    pub backend: Backend,
    /// Try a chained image first, and use `backend` only if there can be none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prefer_chained: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interactive: Option<bool>,
    pub cpu_target: String,
    pub optimize: u8,
    pub relocate: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prelink: bool,
    #[serde(default, skip_serializing_if = "Reproducible::is_no")]
    pub reproducible: Reproducible,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub second_opinion: bool,
    pub env: BTreeMap<String, String>,
    /// Causes that are reported as warnings instead of failing the artifact.
    pub allow: Vec<String>,
}

impl BuildOptions {
    /// Whether the image holds REPL and Pkg, if `backend` builds it. In a whole image they cost
    /// minutes.
    pub fn is_interactive(&self, backend: Backend) -> bool {
        self.kind == Kind::Sysimage && self.interactive.unwrap_or(backend == Backend::Chained)
    }

    /// Whether `julia_flags` ask for bounds checks in spite of `@inbounds`. The image's own code must
    /// then be compiled with them.
    pub fn checks_bounds(&self) -> bool {
        self.julia_flags.iter().any(|flag| flag == CHECK_BOUNDS)
    }

    /// The project's files that only say what to compile. An image does not go stale with them.
    pub fn traced_files(&self) -> impl Iterator<Item = &String> {
        self.workload.iter().chain(&self.statements)
    }

    /// The first of the CPU targets, which every machine must support.
    pub fn cpu_baseline(&self) -> &str {
        self.cpu_target.split(';').next().unwrap_or_default()
    }
}

/// Everything in an artifact that can change the verdict on a given image. Times are in seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckOptions {
    pub smoke: Option<String>,
    pub args: Vec<String>,
    pub expect: Option<String>,
    /// The workloads, if they stand in for a smoke test.
    #[serde(default, skip_serializing_if = "Scripts::is_none")]
    pub workload: Scripts,
    /// Whether the check gets the project's own package, which the image leaves out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub loads_project: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub workload_gpu: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub executables: BTreeMap<String, ExecutableCheck>,
    pub network: bool,
    pub timeout: u64,
    pub idle_timeout: u64,
    pub memory_mb: Option<u64>,
    pub processes: usize,
    pub allow: Vec<String>,
}

impl CheckOptions {
    /// The project's scripts that the check may run.
    pub fn scripts(&self) -> impl Iterator<Item = &String> {
        self.smoke.iter().chain(self.workload.iter())
    }

    /// The workloads that a check runs. One that wants a GPU is left out where there is none.
    pub fn workloads_for(&self, has_gpu: bool) -> &[String] {
        if self.workload_gpu && !has_gpu { &[] } else { &self.workload }
    }

    /// The arguments of every command of the check.
    pub fn all_arguments(&self) -> impl Iterator<Item = &String> {
        self.args.iter().chain(self.executables.values().flat_map(|check| &check.args))
    }
}
