//! An `[[artifact]]` table, and the two halves of it that a build and a check depend on.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::os::Platform;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Sysimage,
    App,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::App { "app" } else { "sysimage" })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Leaks {
    #[default]
    Repair,
    Fail,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compile {
    #[default]
    Default,
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Artifact {
    pub name: String,
    pub kind: Kind,
    #[serde(default)]
    pub trim: bool,
    pub packages: Option<Vec<String>>,
    pub workload: Option<String>,
    #[serde(default)]
    pub leaks: Leaks,
    #[serde(default)]
    pub compile: Compile,
    pub cpu_target: Option<String>,
    pub optimize: Option<u8>,
    pub relocate: Option<bool>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub allow: Vec<String>,
    pub build_timeout: Option<u64>,
    pub smoke: Option<String>,
    #[serde(default)]
    pub args: Vec<String>,
    pub expect: Option<String>,
    #[serde(default)]
    pub network: bool,
    pub timeout: Option<u64>,
    pub idle_timeout: Option<u64>,
    pub memory_mb: Option<u64>,
    pub processes: Option<usize>,
}

/// Everything in an artifact that can change its image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildOptions {
    pub kind: Kind,
    pub trim: bool,
    pub packages: Option<Vec<String>>,
    pub workload: Option<String>,
    pub leaks: Leaks,
    pub compile: Compile,
    pub cpu_target: String,
    pub optimize: u8,
    pub relocate: bool,
    pub env: BTreeMap<String, String>,
    /// Causes that are reported as warnings instead of failing the artifact.
    pub allow: Vec<String>,
}

impl BuildOptions {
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

    pub fn build_options(&self, platform: Platform) -> BuildOptions {
        BuildOptions {
            kind: self.kind,
            trim: self.trim,
            packages: self.packages.clone(),
            workload: self.workload.as_deref().map(portable_path),
            leaks: self.leaks,
            compile: self.compile,
            cpu_target: self.cpu_target.clone().unwrap_or_else(|| platform.portable_cpu_target().into()),
            optimize: self.optimize.unwrap_or(2),
            relocate: self.relocate.unwrap_or(true),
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
            if path.is_empty() || path.starts_with('/') || path.contains(':') || path.split('/').any(|p| p == "..") {
                return Some((key, format!("`{key}` must be a file inside the project, named relative to it.")));
            }
        }
        let limits = [
            ("timeout", self.timeout),
            ("idle_timeout", self.idle_timeout),
            ("build_timeout", self.build_timeout),
            ("memory_mb", self.memory_mb),
            ("processes", self.processes.map(|count| count as u64)),
        ];
        if let Some((key, _)) = limits.iter().find(|(_, value)| value.is_some_and(|v| !(1..=100_000_000).contains(&v)))
        {
            return Some((key, format!("`{key}` must be between 1 and 100000000.")));
        }
        let app = self.kind == Kind::App;
        let rules = [
            (self.trim && !app, "trim", "only an app can be trimmed. Set `kind = \"app\"`, or remove `trim`."),
            (app && self.smoke.is_some(), "smoke", "an app is checked with `args` and `expect`, not `smoke`."),
            (self.trim && self.compile == Compile::All, "compile", "a trimmed app cannot use `compile = \"all\"`."),
            (self.optimize.is_some_and(|level| level > 3), "optimize", "`optimize` must be 0, 1, 2 or 3."),
            (self.packages.as_ref().is_some_and(Vec::is_empty), "packages", "name a package, or remove `packages`."),
            (
                self.cpu_target.as_ref().is_some_and(|target| target.is_empty() || target.contains("native")),
                "cpu_target",
                "a download cannot depend on the builder's processor. Name one, such as \"generic\" or \"haswell\".",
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
        Err(format!("`{name}` is not an artifact name. Use up to 64 letters, digits, `-`, `_` and `.`."))
    } else if name.eq_ignore_ascii_case("julia") {
        Err("an artifact cannot be named `julia`, which is the runtime's own program.".into())
    } else {
        Ok(())
    }
}
