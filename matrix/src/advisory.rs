//! Versions and settings that are known to fail, judged from a project's files alone.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::config::{BuildOptions, Compile, Kind, Leaks};
use crate::os::Platform;
use crate::plan::Cell;
use crate::project::Manifest;
use crate::version::{Toolkit, Version};
use crate::{Finding, Severity};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Advisory {
    cause: String,
    package: String,
    versions: Vec<(Version, Version)>,
    julia: Option<Vec<(Version, Version)>>,
    kind: Option<Kind>,
    #[serde(default)]
    linux: bool,
    /// It needs a writer that compiles uncalled methods, and repair makes it harmless.
    #[serde(default)]
    leak: bool,
    driver_from: Option<u32>,
    driver_below: Option<u32>,
    unless_preference: Option<(String, String)>,
    #[serde(default)]
    severity: Severity,
    message: String,
    advice: String,
    source: String,
}

#[derive(Deserialize)]
struct Database {
    advisory: Vec<Advisory>,
    toolkits: BTreeMap<Version, (Toolkit, Toolkit)>,
}

static DATABASE: LazyLock<Database> = LazyLock::new(|| {
    toml::from_str(include_str!("advisories.toml")).expect("the built-in advisories parse")
});

/// Why the leaks of such a build are not repaired, if they are not.
///
/// The repair leans on Julia's internals, so it is made only where a test covers it.
pub fn repair_obstacle(options: &BuildOptions, julia: &Version) -> Option<String> {
    if options.trim {
        Some(
            "A trimmed app cannot be repaired. Keep this method out of what `main` can reach."
                .into(),
        )
    } else if options.compile == Compile::All {
        Some("No test covers the repair with `compile = \"all\"`. Remove that, and use a `workload` instead.".into())
    } else if !matches!(julia.series(), (1, 10) | (1, 12)) {
        Some(format!(
            "No test covers the repair on Julia {julia}. Use 1.10 or 1.12, \
             or move the method to an overlay table."
        ))
    } else {
        (options.leaks == Leaks::Fail)
            .then(|| "Set `leaks = \"repair\"`, or move the method to an overlay table (`@device_function`).".into())
    }
}

/// One cell, with all that is known of it before anything is built.
pub struct Subject<'a> {
    pub cell: &'a Cell,
    pub options: &'a BuildOptions,
    pub julia: &'a Version,
    pub manifest: &'a Manifest,
    /// The preferences that Julia will honour, by package name.
    pub preferences: &'a toml::Table,
}

fn within(ranges: &[(Version, Version)], version: &Version) -> bool {
    ranges.iter().any(|(from, to)| (from..to).contains(&version))
}

impl Subject<'_> {
    pub fn audit(&self) -> Vec<Finding> {
        let mut findings: Vec<Finding> =
            DATABASE.advisory.iter().filter_map(|advisory| self.against(advisory)).collect();
        findings.extend(self.toolkit());
        findings.extend(self.executable_stack());
        findings
    }

    fn preference(&self, package: &str, key: &str) -> Option<String> {
        let value = self.preferences.get(package)?.get(key)?;
        Some(value.as_str().map_or_else(|| value.to_string(), str::to_lowercase))
    }

    fn against(&self, advisory: &Advisory) -> Option<Finding> {
        let version = self.manifest.get(&advisory.package)?.version.as_ref()?;
        let branch = self.cell.driver.as_ref().map(|driver| driver.branch());
        let compiles_uncalled =
            self.julia.series() >= (1, 12) || self.options.compile == Compile::All;
        let applies = within(&advisory.versions, version)
            && advisory.julia.as_ref().is_none_or(|ranges| within(ranges, self.julia))
            && advisory.kind.is_none_or(|kind| kind == self.options.kind)
            && (!advisory.linux || self.cell.os.platform() != Platform::WindowsX64)
            && (!advisory.leak || (compiles_uncalled && !self.options.trim))
            && advisory.driver_from.is_none_or(|from| branch.is_some_and(|branch| branch >= from))
            && advisory
                .driver_below
                .is_none_or(|below| branch.is_some_and(|branch| branch < below))
            && advisory.unless_preference.as_ref().is_none_or(|(key, value)| {
                self.preference(&advisory.package, key).as_ref() != Some(value)
            });
        let repaired = advisory.leak && repair_obstacle(self.options, self.julia).is_none();
        applies.then(|| Finding {
            cause: advisory.cause.clone(),
            severity: if repaired { Severity::Warning } else { advisory.severity },
            message: format!("{} {version} {}", advisory.package, advisory.message),
            advice: advisory.advice.clone(),
            package: Some(advisory.package.clone()),
            source: Some(advisory.source.clone()),
            ..Finding::default()
        })
    }

    fn toolkit(&self) -> Option<Finding> {
        let package = self.manifest.get("CUDA").or_else(|| self.manifest.get("CUDACore"))?;
        let version = package.version.as_ref()?;
        let pinned =
            self.cell.cuda.or_else(|| self.preference("CUDA_Runtime_jll", "version")?.parse().ok());
        let base = Finding { package: Some(package.name.clone()), ..Finding::default() };
        let Some(toolkit) = pinned else {
            return Some(Finding {
                cause: "cuda-runtime-not-found".into(),
                severity: Severity::Warning,
                message: "No toolkit is pinned, so a builder without a driver makes an image that can never use a GPU."
                    .into(),
                advice: "Name the toolkit in `matrix.cuda`, for example `cuda = [\"12.9\"]`.".into(),
                source: Some("https://github.com/JuliaGPU/CUDA.jl/issues/1672".into()),
                ..base
            });
        };
        let (_, (oldest, newest)) = DATABASE.toolkits.range(..=version).next_back()?;
        let (bound, limit) =
            if toolkit < *oldest { ("oldest", oldest) } else { ("newest", newest) };
        (!(oldest..=newest).contains(&&toolkit)).then(|| Finding {
            cause: "cuda-version-mismatch".into(),
            message: format!(
                "{} {version} does not support toolkit {toolkit}. Its {bound} is {limit}.",
                package.name
            ),
            advice: "Change `matrix.cuda`, or the compat bound on CUDA.jl.".into(),
            source: Some("https://github.com/JuliaGPU/CUDA.jl/blob/master/NEWS.md".into()),
            ..base
        })
    }

    fn executable_stack(&self) -> Option<Finding> {
        let reported = [
            (Version::new(1, 10, 0), Version::new(1, 10, 9)),
            (Version::new(1, 11, 0), Version::new(1, 11, 4)),
        ];
        let strict = self.cell.os.glibc().is_some_and(|glibc| (glibc.0, glibc.1) >= (2, 41));
        (strict && within(&reported, self.julia)).then(|| Finding {
            cause: "glibc-execstack".into(),
            severity: Severity::Warning,
            message: format!(
                "Julia {} has a library that asks for an executable stack, which {} refuses.",
                self.julia, self.cell.os
            ),
            advice: "Use a newer patch release of Julia.".into(),
            source: Some("https://github.com/JuliaLang/julia/issues/57250".into()),
            ..Finding::default()
        })
    }
}
