//! One thing that is wrong, with what is known about it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    #[default]
    Error,
    Warning,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// An id from the reference of causes.
    pub cause: String,
    pub severity: Severity,
    /// What happened, in one sentence.
    pub message: String,
    /// What to do about it.
    pub advice: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symbol: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// The method that makes the image writer compile `method`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    /// The type of the innermost Julia exception.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exception: Option<String>,
    /// When that was thrown: `precompile`, `start-up`, `load` or `run`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
    /// Where the rule behind this finding is documented.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

impl Finding {
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn saying(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }

    pub fn with_evidence(self, evidence: impl Into<String>) -> Self {
        Self { evidence: Some(evidence.into()), ..self }
    }

    /// With its file named as its author knows it, and not by the job's copy of it.
    pub fn with_own_path(self) -> Self {
        Self { file: self.file.as_deref().map(own_path), ..self }
    }

    pub fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    /// A warning instead, if its cause is among an artifact's `allow`.
    pub fn unless_allowed(self, allowed: &[String]) -> Self {
        if allowed.contains(&self.cause) { self.into_warning() } else { self }
    }
}

/// The root cause among `findings`.
pub fn first_error(findings: &[Finding]) -> Option<&Finding> {
    findings.iter().find(|finding| finding.is_error())
}

/// A build has the project in `bundle*/dev/NAME`, and a check has its files in `run/files`.
fn own_path(file: &str) -> String {
    let parts: Vec<&str> = file.split(['/', '\\']).collect();
    let inner = (0..parts.len()).find_map(|start| match &parts[start..] {
        [bundle, "dev", _, inner @ ..] if is_bundle(bundle) => Some(inner),
        [bundle, "depot", "packages", _, _, inner @ ..] if is_bundle(bundle) => Some(inner),
        ["run", "files", inner @ ..] if start > 0 => Some(inner),
        _ => None,
    });
    inner.map_or(file.into(), |inner| inner.join("/"))
}

fn is_bundle(folder: &str) -> bool {
    folder.starts_with("bundle") || folder.starts_with("install")
}

#[cfg(test)]
#[test]
fn a_file_is_named_by_its_place_in_its_package() {
    for (file, own) in [
        ("/var/opt/jlkiln/build/bundle-000/dev/Solver/precompile.jl", "precompile.jl"),
        ("/home/ci/dev/jlkiln/tmp/3fa9/run/files/test/smoke.jl", "test/smoke.jl"),
        (r"C:\jlkiln\tmp\3fa9\install\depot\packages\CSV\aBc12\gen\a.jl", "gen/a.jl"),
        ("src/dev/a/b.jl", "src/dev/a/b.jl"),
    ] {
        assert_eq!(own_path(file), own);
    }
}
