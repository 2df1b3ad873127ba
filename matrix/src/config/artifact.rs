//! An `[[artifact]]` table, and the two halves of it that a build and a check depend on.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choices::{Backend, Compile, Kind, LazyArtifacts, Leaks, Reproducible};
use crate::os::Platform;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Artifact {
    /// What users fetch. Up to 64 letters, digits, `-`, `_` and `.`.
    pub name: String,
    /// An app's package defines `julia_main()::Cint` or `(@main)(args)`.
    pub kind: Kind,
    /// Keep only the code that an app's `main` can reach. Needs Julia 1.12.
    #[serde(default)]
    pub trim: bool,
    /// What goes in. Default: the project and, for a sysimage, its direct dependencies.
    pub packages: Option<Vec<String>>,
    /// A script whose compiled methods go into the image.
    pub workload: Option<String>,
    /// The workload runs on a machine that matches one of the build's GPU cells.
    #[serde(default)]
    pub workload_gpu: bool,
    /// The lazy artifacts to ship: `true` for all, `false` for none, or their names. Default: true.
    pub lazy_artifacts: Option<LazyArtifacts>,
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
    /// Julia's `-O`. Default: 2.
    #[schemars(range(max = 3))]
    pub optimize: Option<u8>,
    /// On Linux, make strings that come from `@__DIR__` lead into the installed bundle. Default:
    /// true.
    pub relocate: Option<bool>,
    /// `true` fails unless the same inputs give the same bytes. Default: wherever that can be done.
    pub reproducible: Option<bool>,
    /// Sign an image only once a second machine has built the same bytes.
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
    /// A sysimage's test script. Default: load every package.
    pub smoke: Option<String>,
    /// The check's arguments.
    #[serde(default)]
    pub args: Vec<String>,
    /// Text that the check's standard output must hold.
    pub expect: Option<String>,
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

/// Everything in an artifact that can change its image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildOptions {
    pub kind: Kind,
    pub trim: bool,
    pub packages: Option<Vec<String>>,
    pub workload: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub workload_gpu: bool,
    /// The names of the lazy artifacts to ship. `None` means all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lazy_artifacts: Option<Vec<String>>,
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
    pub network: bool,
    pub timeout: u64,
    pub idle_timeout: u64,
    pub memory_mb: Option<u64>,
    pub processes: usize,
    pub allow: Vec<String>,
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
            workload: self.workload.as_deref().map(portable_path),
            workload_gpu: self.workload_gpu,
            lazy_artifacts: match &self.lazy_artifacts {
                None | Some(LazyArtifacts::All(true)) => None,
                Some(LazyArtifacts::All(false)) => Some(Vec::new()),
                Some(LazyArtifacts::Named(names)) => Some(names.clone()),
            },
            leaks: self.leaks,
            compile: self.compile,
            backend: self.backend(platform),
            prefer_chained: self.backend.is_none(),
            interactive: self.interactive,
            cpu_target: self
                .cpu_target
                .clone()
                .unwrap_or_else(|| platform.portable_cpu_target().into()),
            optimize: self.optimize.unwrap_or(2),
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

    /// The time limit on a build, in seconds.
    pub fn build_timeout(&self) -> u64 {
        self.build_timeout.unwrap_or(4 * 3600)
    }

    pub fn check_options(&self) -> CheckOptions {
        CheckOptions {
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

    /// The key that contradicts the rest of the table, and why.
    pub(super) fn fault(&self) -> Option<(&'static str, String)> {
        if let Err(reason) = check_name(&self.name) {
            return Some(("name", reason));
        }
        for (key, path) in [("workload", &self.workload), ("smoke", &self.smoke)] {
            let Some(path) = path.as_deref().map(portable_path) else { continue };
            if path.is_empty()
                || path.starts_with('/')
                || path.contains(':')
                || path.split('/').any(|p| p == "..")
            {
                return Some((
                    key,
                    format!("`{key}` must be a file inside the project, named relative to it."),
                ));
            }
        }
        let limits = [
            ("timeout", self.timeout),
            ("idle_timeout", self.idle_timeout),
            ("build_timeout", self.build_timeout),
            ("memory_mb", self.memory_mb),
            ("processes", self.processes.map(|count| count as u64)),
        ];
        if let Some((key, _)) =
            limits.iter().find(|(_, value)| value.is_some_and(|v| !(1..=100_000_000).contains(&v)))
        {
            return Some((key, format!("`{key}` must be between 1 and 100000000.")));
        }
        let app = self.kind == Kind::App;
        let chained = self.backend == Some(Backend::Chained);
        let rules = [
            (
                chained && self.trim,
                "backend",
                "a trimmed app cannot be chained. Remove `backend` or `trim`.",
            ),
            (
                chained && self.compile == Compile::All,
                "backend",
                "`compile = \"all\"` needs a whole image, not a chained one. \
                 Remove `backend` or `compile`.",
            ),
            (
                self.workload_gpu && self.workload.is_none(),
                "workload_gpu",
                "there is no script to run. Name one in `workload`.",
            ),
            (
                self.workload_gpu && self.trim,
                "workload_gpu",
                "a trimmed app has no workload. Remove `workload_gpu` or `trim`.",
            ),
            (
                self.second_opinion && self.reproducible == Some(false),
                "second_opinion",
                "only reproducible builds can agree. Remove `second_opinion` or `reproducible`.",
            ),
            (
                app && self.interactive == Some(true),
                "interactive",
                "only a sysimage can be interactive.",
            ),
            (
                self.trim && !app,
                "trim",
                "only an app can be trimmed. Set `kind = \"app\"`, or remove `trim`.",
            ),
            (
                app && self.smoke.is_some(),
                "smoke",
                "an app is checked with `args` and `expect`, not `smoke`.",
            ),
            (
                self.trim && self.compile == Compile::All,
                "compile",
                "a trimmed app cannot use `compile = \"all\"`.",
            ),
            (
                self.optimize.is_some_and(|level| level > 3),
                "optimize",
                "`optimize` must be 0, 1, 2 or 3.",
            ),
            (
                self.packages.as_ref().is_some_and(Vec::is_empty),
                "packages",
                "name a package, or remove `packages`.",
            ),
            (
                self.cpu_target
                    .as_ref()
                    .is_some_and(|target| target.is_empty() || target.contains("native")),
                "cpu_target",
                "a download cannot depend on the builder's processor. Name one, \
                 such as \"generic\" or \"haswell\".",
            ),
        ];
        rules.into_iter().find(|(broken, ..)| *broken).map(|(_, key, reason)| (key, reason.into()))
    }
}

fn portable_path(path: &str) -> String {
    path.replace('\\', "/").trim_start_matches("./").into()
}

/// Artifact names become file names, links and commands, so they are kept plain.
pub fn check_name(name: &str) -> Result<(), String> {
    let plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    if !plain || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || name.len() > 64 {
        Err(format!(
            "`{name}` is not an artifact name. Use up to 64 letters, digits, `-`, `_` and `.`."
        ))
    } else if name.eq_ignore_ascii_case("julia") {
        Err("an artifact cannot be named `julia`, which is the runtime's own program.".into())
    } else {
        Ok(())
    }
}
