//! An `[[artifact]]` table, and its defaults.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choices::{Backend, Compile, Kind, LazyArtifacts, Leaks, Reproducible};
use super::options::{BuildOptions, CheckOptions};
use super::scripts::{Scripts, portable_path};
use crate::system::os::Platform;
use crate::system::processor::spell_out_levels;
use crate::version::Capability;

/// In `packages`, this word stands for all that the project depends on, without the project.
pub const DEPENDENCIES: &str = "dependencies";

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
    /// `"dependencies"` leaves the project out, so that it can be edited.
    pub packages: Option<Vec<String>>,
    /// An app's further commands, each with the submodule or function that it runs.
    #[serde(default)]
    pub executables: BTreeMap<String, String>,
    /// The flags that an app or a library starts Julia with, such as `--threads=auto`.
    #[serde(default)]
    pub julia_flags: Vec<String>,
    /// `false` keeps the packages' `.jl` files out of the download and the store. Default: true.
    pub sources: Option<bool>,
    /// One or more scripts whose compiled methods go into the image.
    #[serde(default)]
    pub workload: Vec<String>,
    /// Files of `precompile` statements, as `--trace-compile` and `exec --record` write them.
    #[serde(default)]
    pub statements: Vec<String>,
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

impl Artifact {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self { name: name.into(), kind, ..Self::default() }
    }

    /// Whether it is an image to develop the project with.
    pub fn leaves_project_out(&self) -> bool {
        self.packages.iter().flatten().any(|name| name == DEPENDENCIES)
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
            workload: Scripts::from_config(&self.workload),
            statements: Scripts::from_config(&self.statements).to_vec(),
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
        let has_script = self.smoke.is_some() || !self.workload.is_empty();
        CheckOptions {
            workload: Scripts::from_config(if runs_workload { &self.workload } else { &[] }),
            loads_project: has_script && self.leaves_project_out(),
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
