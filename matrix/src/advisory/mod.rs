//! Versions and settings that are known to fail, judged from a project's files alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::config::{BuildOptions, Compile, Kind, Leaks};
use crate::pkg::manifest::{Manifest, Package};
use crate::plan::Cell;
use crate::series::{self, Series};
use crate::system::os::Platform;
use crate::version::{Toolkit, Version};
use crate::{Finding, Severity};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Advisory {
    cause: String,
    package: String,
    versions: Vec<(Version, Version)>,
    julia: Option<Vec<(Version, Version)>>,
    /// What holds for an app holds for a library, which is started in the same way.
    kind: Option<Kind>,
    #[serde(default)]
    linux: bool,
    /// It needs a writer that compiles uncalled methods, and repair makes it harmless.
    #[serde(default)]
    leak: bool,
    driver_from: Option<u32>,
    driver_below: Option<u32>,
    /// A build sets this preference of the package, unless the project has a value of its own.
    repair: Option<PreferenceRepair>,
    #[serde(default)]
    severity: Severity,
    message: String,
    advice: String,
    source: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PreferenceRepair {
    key: String,
    value: String,
    cost: String,
}

/// A preference that a build sets in its own copy of the project.
pub struct Repair {
    pub package: Package,
    pub key: &'static str,
    pub value: &'static str,
    pub warning: Finding,
}

#[derive(Deserialize)]
struct Database {
    advisory: Vec<Advisory>,
    never_shipped: Vec<Toolkit>,
    toolkits: BTreeMap<Version, (Toolkit, Toolkit)>,
}

static DATABASE: LazyLock<Database> = LazyLock::new(|| {
    toml::from_str(include_str!("advisories.toml")).expect("the built-in advisories parse")
});

/// Why the leaks of such a build are not repaired, if they are not.
pub fn repair_obstacle(options: &BuildOptions) -> Option<String> {
    if options.trim {
        Some(
            "A trimmed app cannot be repaired. Keep this method out of what `main` can reach."
                .into(),
        )
    } else if options.leaks == Leaks::Fail {
        Some("Set `leaks = \"repair\"`, or move the method to an overlay table (`@device_function`).".into())
    } else {
        None
    }
}

/// The refusal of `toolkit` by a runtime JLL that offers only these, if it is none of them.
pub fn toolkit_refusal(jll: &Package, offered: &[Toolkit], toolkit: Toolkit) -> Option<Finding> {
    let list: Vec<String> = offered.iter().map(Toolkit::to_string).collect();
    (!offered.contains(&toolkit)).then(|| Finding {
        cause: "cuda-version-mismatch".into(),
        message: format!(
            "{} {} has no toolkit {toolkit}. It has {}.",
            jll.name,
            jll.label(),
            list.join(", ")
        ),
        advice: TOOLKIT_ADVICE.into(),
        package: Some(jll.name.clone()),
        ..Finding::default()
    })
}

/// The values of the `cuda` tag in the text of a package's `Artifacts.toml`.
pub fn toolkits_in(artifacts: &str) -> Vec<Toolkit> {
    let artifacts: toml::Table = artifacts.parse().unwrap_or_default();
    let entries = artifacts.values().filter_map(toml::Value::as_array).flatten();
    let toolkits = entries.filter_map(|entry| entry.get("cuda")?.as_str()?.parse().ok());
    toolkits.collect::<BTreeSet<Toolkit>>().into_iter().collect()
}

/// The package that has the toolkits.
pub const RUNTIME_JLL: &str = "CUDA_Runtime_jll";
const TOOLKIT_ADVICE: &str = "Change `matrix.cuda`, or the compat bound on CUDA.jl.";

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
    /// `offered` are the toolkits of the manifest's runtime JLL. With none, a table stands in.
    pub fn audit(&self, offered: &[Toolkit]) -> Vec<Finding> {
        let mut findings: Vec<Finding> =
            DATABASE.advisory.iter().filter_map(|advisory| self.against(advisory)).collect();
        findings.extend(self.toolkit(offered));
        findings.extend(self.executable_stack());
        findings
    }

    /// What a build changes so that an advisory no longer applies.
    pub fn repairs(&self) -> Vec<Repair> {
        let repair = |advisory: &'static Advisory| {
            let PreferenceRepair { key, value, .. } = self.repair_for(advisory)?;
            let warning = self.against(advisory)?;
            Some(Repair {
                package: self.manifest.get(&advisory.package)?.clone(),
                key,
                value,
                warning,
            })
        };
        DATABASE.advisory.iter().filter_map(repair).collect()
    }

    fn repair_for<'r>(&self, advisory: &'r Advisory) -> Option<&'r PreferenceRepair> {
        let repair = advisory.repair.as_ref()?;
        self.preference(&advisory.package, &repair.key).is_none().then_some(repair)
    }

    fn preference(&self, package: &str, key: &str) -> Option<String> {
        let value = self.preferences.get(package)?.get(key)?;
        Some(value.as_str().map_or_else(|| value.to_string(), str::to_lowercase))
    }

    fn against(&self, advisory: &Advisory) -> Option<Finding> {
        let version = self.manifest.get(&advisory.package)?.version.as_ref()?;
        let branch = self.cell.driver.as_ref().map(|driver| driver.branch());
        let compiles_uncalled = Series::of(self.julia).compiles_uncalled_methods
            || self.options.compile == Compile::All;
        let applies = within(&advisory.versions, version)
            && advisory.julia.as_ref().is_none_or(|ranges| within(ranges, self.julia))
            && advisory
                .kind
                .is_none_or(|kind| kind.carries_julia() == self.options.kind.carries_julia())
            && (!advisory.linux || self.cell.os.platform() != Platform::WindowsX64)
            && (!advisory.leak || (compiles_uncalled && !self.options.trim))
            && advisory.driver_from.is_none_or(|from| branch.is_some_and(|branch| branch >= from))
            && advisory
                .driver_below
                .is_none_or(|below| branch.is_some_and(|branch| branch < below))
            && advisory.repair.as_ref().is_none_or(|PreferenceRepair { key, value, .. }| {
                self.preference(&advisory.package, key).as_ref() != Some(value)
            });
        if !applies {
            return None;
        }
        let found = Finding {
            cause: advisory.cause.clone(),
            severity: advisory.severity,
            message: format!("{} {version} {}", advisory.package, advisory.message),
            advice: advisory.advice.clone(),
            package: Some(advisory.package.clone()),
            source: Some(advisory.source.clone()),
            ..Finding::default()
        };
        if let Some(PreferenceRepair { key, value, cost }) = self.repair_for(advisory) {
            let repaired = format!("Repaired: the image has its preference `{key} = \"{value}\"`.");
            let message = format!("{} {repaired} {cost}", found.message);
            return Some(found.into_warning().saying(message));
        }
        let is_repaired = advisory.leak && repair_obstacle(self.options).is_none();
        Some(if is_repaired { found.into_warning() } else { found })
    }

    fn toolkit(&self, offered: &[Toolkit]) -> Option<Finding> {
        let pinned =
            self.cell.cuda.or_else(|| self.preference(RUNTIME_JLL, "version")?.parse().ok());
        // With `local`, the toolkit is the machine's own.
        let is_local = self.preference(RUNTIME_JLL, "local").as_deref() == Some("true");
        let is_known = !offered.is_empty() && (self.cell.cuda.is_some() || !is_local);
        if let (true, Some(jll), Some(toolkit)) = (is_known, self.manifest.get(RUNTIME_JLL), pinned)
            && let Some(refusal) = toolkit_refusal(jll, offered, toolkit)
        {
            return Some(refusal);
        }
        let package = self.manifest.get("CUDA").or_else(|| self.manifest.get("CUDACore"))?;
        let version = package.version.as_ref()?;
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
        let reason = if toolkit < *oldest {
            format!("Its oldest is {oldest}.")
        } else if is_known {
            return None;
        } else if toolkit > *newest {
            format!("Its newest is {newest}.")
        } else if DATABASE.never_shipped.contains(&toolkit) {
            format!("No {RUNTIME_JLL} has it.")
        } else {
            return None;
        };
        Some(Finding {
            cause: "cuda-version-mismatch".into(),
            message: format!(
                "{} {version} does not support toolkit {toolkit}. {reason}",
                package.name
            ),
            advice: TOOLKIT_ADVICE.into(),
            source: Some("https://github.com/JuliaGPU/CUDA.jl/blob/master/NEWS.md".into()),
            ..base
        })
    }

    fn executable_stack(&self) -> Option<Finding> {
        let strict = self.cell.os.glibc().is_some_and(|glibc| (glibc.0, glibc.1) >= (2, 41));
        (strict && series::needs_executable_stack(self.julia)).then(|| Finding {
            cause: "glibc-execstack".into(),
            severity: Severity::Warning,
            message: format!(
                "Julia {} has a library that asks for an executable stack, which {} refuses.",
                self.julia, self.cell.os
            ),
            advice: "jlkiln mends each Julia that it downloads. One that was installed in another \
                     way needs a newer patch release."
                .into(),
            source: Some("https://github.com/JuliaLang/julia/issues/57250".into()),
            ..Finding::default()
        })
    }
}
