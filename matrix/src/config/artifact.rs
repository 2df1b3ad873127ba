//! An `[[artifact]]` table, and the two halves of it that a build and a check depend on.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choices::{Backend, Compile, Kind, LazyArtifacts, Leaks, Reproducible};
use crate::system::os::Platform;
use crate::system::processor::spell_out_levels;
use crate::version::Capability;

pub const CHECK_BOUNDS: &str = "--check-bounds=yes";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Artifact {
    /// What users fetch. Up to 64 letters, digits, `-`, `_` and `.`.
    pub name: String,
    /// An app's package defines `julia_main()::Cint` or `(@main)(args)`. A library's has
    /// `Base.@ccallable` functions.
    pub kind: Kind,
    /// Keep only the code that an app's or a library's entry points can reach. Needs Julia 1.12.
    #[serde(default)]
    pub trim: bool,
    /// What goes in. Default: the project and, for a sysimage, its direct dependencies.
    pub packages: Option<Vec<String>>,
    /// An app's further commands, each with the submodule or function that it runs.
    #[serde(default)]
    pub executables: BTreeMap<String, String>,
    /// The flags that an app or a library starts Julia with, such as `--threads=auto`.
    #[serde(default)]
    pub julia_flags: Vec<String>,
    /// `false` keeps the packages' `.jl` files out of the download and the store. Default: true.
    pub sources: Option<bool>,
    /// A script whose compiled methods go into the image.
    pub workload: Option<String>,
    /// The workload runs on a machine that matches one of the build's GPU cells.
    #[serde(default)]
    pub workload_gpu: bool,
    /// The compute capabilities to compile the workload's kernels for, besides that of the GPU which
    /// ran it. Default: the common ones that the toolkit supports.
    #[schemars(with = "Option<Vec<String>>")]
    pub gpu_capabilities: Option<Vec<Capability>>,
    /// The lazy artifacts to ship: `true` for all, `false` for none, or their names. Default: those
    /// that the build or the workload uses.
    pub lazy_artifacts: Option<LazyArtifacts>,
    /// `false` makes the download one archive, of which no part is shared with other images.
    /// Default: true.
    pub layers: Option<bool>,
    /// What to do with GPU code that would abort the build.
    #[serde(default)]
    pub leaks: Leaks,
    /// `all` is Julia's `--compile=all`.
    #[serde(default)]
    pub compile: Compile,
    /// Default: `chained` where that is possible, and else `native` on Linux and `packagecompiler`
    /// on Windows.
    pub backend: Option<Backend>,
    /// Put REPL and Pkg in a sysimage. Default: true for a chained one.
    pub interactive: Option<bool>,
    /// Julia's CPU target, which may not be `native`.
    pub cpu_target: Option<String>,
    /// Julia's `-O`. 0 gives the quickest build, with slow code and a larger download. Default: 2.
    #[schemars(range(max = 3))]
    pub optimize: Option<u8>,
    /// On Linux, make strings that come from `@__DIR__` lead into the installed bundle. Default:
    /// true.
    pub relocate: Option<bool>,
    /// `false` leaves the image's objects for Julia to relocate, which makes each start slower.
    /// Default: true.
    pub prelink: Option<bool>,
    /// `true` gives equal bytes for equal inputs, or fails. `false` records nothing. Default: record
    /// what a rebuild needs, wherever that can be done.
    pub reproducible: Option<bool>,
    /// Sign an image only once a second builder has built the same bytes.
    #[serde(default)]
    pub second_opinion: bool,
    /// Variables for the build. They are published in its record.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Causes to report as warnings.
    #[serde(default)]
    pub allow: Vec<String>,
    /// Seconds for the build. Default: 14400.
    pub build_timeout: Option<u64>,
    /// A sysimage's test script. Default: load every package, and run the workload.
    pub smoke: Option<String>,
    /// The check's arguments. For a library: a function to call, and then its arguments.
    #[serde(default)]
    pub args: Vec<String>,
    /// Text that the check's standard output must hold.
    pub expect: Option<String>,
    /// The checks of an app's further executables, by name.
    #[serde(default)]
    pub checks: BTreeMap<String, ExecutableCheck>,
    /// Let the check reach the network.
    #[serde(default)]
    pub network: bool,
    /// Seconds for the check. Default: 600.
    pub timeout: Option<u64>,
    /// Seconds for which the check may do nothing. Default: 60.
    pub idle_timeout: Option<u64>,
    /// The check's memory limit.
    pub memory_mb: Option<u64>,
    /// The most processes that the check may have. Default: 64.
    pub processes: Option<usize>,
}

/// How one of an app's executables is checked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExecutableCheck {
    /// Its arguments.
    #[serde(default)]
    pub args: Vec<String>,
    /// Text that its standard output must hold.
    pub expect: Option<String>,
}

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
    pub workload: Option<String>,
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
    /// The workload, if it stands in for a smoke test.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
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
    /// The project's script that the check may run.
    pub fn script(&self) -> Option<&str> {
        self.smoke.as_deref().or(self.workload.as_deref())
    }

    /// The workload that a check runs. One that wants a GPU is left out where there is none.
    pub fn workload_for(&self, has_gpu: bool) -> Option<&str> {
        if self.workload_gpu && !has_gpu { None } else { self.workload.as_deref() }
    }

    /// The arguments of every command of the check.
    pub fn all_arguments(&self) -> impl Iterator<Item = &String> {
        self.args.iter().chain(self.executables.values().flat_map(|check| &check.args))
    }
}

impl Artifact {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self { name: name.into(), kind, ..Self::default() }
    }

    /// The backend that was named, or else the one that makes a whole image on `platform`.
    pub fn backend(&self, platform: Platform) -> Backend {
        self.backend.unwrap_or(if platform.is_windows() {
            Backend::PackageCompiler
        } else {
            Backend::Native
        })
    }

    pub fn build_options(&self, platform: Platform) -> BuildOptions {
        BuildOptions {
            kind: self.kind,
            trim: self.trim,
            packages: self.packages.clone(),
            executables: self.executables.clone(),
            julia_flags: self.julia_flags.clone(),
            withhold_sources: self.sources == Some(false),
            workload: self.workload.as_deref().map(portable_path),
            workload_gpu: self.workload_gpu,
            gpu_capabilities: self.gpu_capabilities.clone(),
            lazy_artifacts: match &self.lazy_artifacts {
                None | Some(LazyArtifacts::All(true)) => None,
                Some(LazyArtifacts::All(false)) => Some(Vec::new()),
                Some(LazyArtifacts::Named(names)) => Some(names.clone()),
            },
            omit_unused_artifacts: self.lazy_artifacts.is_none(),
            layers: self.layers.unwrap_or(true),
            leaks: self.leaks,
            compile: self.compile,
            backend: self.backend(platform),
            prefer_chained: self.backend.is_none(),
            interactive: self.interactive,
            cpu_target: spell_out_levels(
                self.cpu_target.as_deref().unwrap_or(platform.portable_cpu_target()),
            ),
            optimize: self.optimize.unwrap_or(2),
            prelink: self.prelink.unwrap_or(true),
            // Windows has no short name for every folder. Without one, a check could pass where a
            // user's longer path fails.
            relocate: self.relocate.unwrap_or(true) && !platform.is_windows(),
            reproducible: match self.reproducible {
                Some(false) => Reproducible::No,
                None if !self.second_opinion => Reproducible::Preferred,
                _ => Reproducible::Required,
            },
            second_opinion: self.second_opinion,
            env: self.env.clone(),
            allow: self.allow.clone(),
        }
    }

    /// Whether a build takes its date and cores from the lock, and not from the machine.
    pub fn pins_conditions(&self) -> bool {
        self.reproducible == Some(true)
    }

    /// The time limit on a build, in seconds.
    pub fn build_timeout(&self) -> u64 {
        self.build_timeout.unwrap_or(4 * 3600)
    }

    pub fn check_options(&self) -> CheckOptions {
        let runs_workload = self.kind == Kind::Sysimage && self.smoke.is_none();
        CheckOptions {
            workload: self.workload.as_deref().filter(|_| runs_workload).map(portable_path),
            workload_gpu: runs_workload && self.workload_gpu,
            executables: self.checks.clone(),
            smoke: self.smoke.as_deref().map(portable_path),
            args: self.args.clone(),
            expect: self.expect.clone(),
            network: self.network,
            timeout: self.timeout.unwrap_or(600),
            idle_timeout: self.idle_timeout.unwrap_or(60),
            memory_mb: self.memory_mb,
            processes: self.processes.unwrap_or(64),
            allow: self.allow.clone(),
        }
    }
}

pub(super) fn portable_path(path: &str) -> String {
    path.replace('\\', "/").trim_start_matches("./").into()
}
