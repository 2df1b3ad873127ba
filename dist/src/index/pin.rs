//! The part after the `@` in `NAME@1.2.0`.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use jlkiln_matrix::Digest;
use jlkiln_matrix::version::Version;

use super::BuildEntry;
use super::table::Row;
use crate::Refusal;

#[derive(Clone, Debug, PartialEq)]
pub enum Pin {
    /// The project's version. Many commits may have it, and it names the release among them.
    Version(Version),
    /// Eight or more of the first digits of an archive's digest.
    Digest(String),
}

impl FromStr for Pin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim_start_matches("sha256:");
        if (8..=64).contains(&digits.len()) && digits.bytes().all(|it| it.is_ascii_hexdigit()) {
            return Ok(Self::Digest(digits.to_ascii_lowercase()));
        }
        text.parse().map(Self::Version).map_err(|_| {
            format!("`{text}` is neither a version such as 1.2.0, nor 8 or more digits of a digest")
        })
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(version) => version.fmt(f),
            Self::Digest(digits) => f.write_str(digits),
        }
    }
}

impl Pin {
    pub fn matches(&self, version: Option<&Version>, archive: Digest) -> bool {
        match self {
            Self::Version(wanted) => version == Some(wanted),
            Self::Digest(digits) => archive.is_named_by(digits),
        }
    }

    /// The rows of the artifact `name`, with only the images that this names.
    pub(crate) fn narrow<'a>(
        &self,
        rows: &[&Row<'a>],
        name: &str,
    ) -> Result<Vec<Row<'a>>, Refusal> {
        let builds = || rows.iter().flat_map(|row| &row.history).filter_map(|entry| entry.build);
        let matches = |build: &BuildEntry| {
            build.archive().is_some_and(|it| self.matches(build.version(), it))
        };
        let is_release = |build: &BuildEntry| build.is_release() == Some(true);
        let has_release = builds().any(|build| matches(build) && is_release(build));
        let is_named = |build: &BuildEntry| matches(build) && is_release(build) == has_release;
        let named: BTreeSet<Digest> =
            builds().filter(|it| is_named(it)).filter_map(BuildEntry::archive).collect();
        if named.is_empty() {
            let versions: BTreeSet<&Version> = builds().filter_map(BuildEntry::version).collect();
            let newest: Vec<String> =
                versions.iter().rev().take(10).map(|it| it.to_string()).collect();
            let list = if newest.is_empty() { "none".into() } else { newest.join(", ") };
            return Err(Refusal::NothingFits(format!(
                "the store has no image `{name}@{self}`. Its newest versions: {list}. \
                 `jlkiln status --json` gives the digests."
            )));
        }
        if matches!(self, Self::Digest(_)) && named.len() > 1 {
            let fault = format!("the digests of several images start with {self}");
            return Err(Refusal::NothingFits(format!("{fault}. Give more digits.")));
        }
        Ok(rows.iter().filter_map(|row| row.narrowed(is_named)).collect())
    }
}
