//! How a config or a command names a Julia.

use std::fmt;
use std::str::FromStr;

use super::Series;
use crate::version::{Version, bare, numbers};

/// The Julia that a config asks for. The lock file holds the exact build.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum JuliaRequest {
    /// `1`: any stable Julia that jlkiln supports.
    Any,
    /// `1.12`: any stable release of that series.
    Series(u32),
    Exact(Version),
}

impl JuliaRequest {
    pub fn matches(&self, version: &Version) -> bool {
        let is_stable = version.major == 1 && version.pre.is_none();
        match self {
            Self::Any => is_stable && !Series::of(version).is_too_old(),
            Self::Series(minor) => is_stable && version.minor == *minor,
            Self::Exact(exact) => exact == version,
        }
    }

    /// `None` where the request leaves the series open.
    pub fn series(&self) -> Option<Series> {
        match self {
            Self::Any => None,
            Self::Series(minor) => Some(Series::with_minor(*minor)),
            Self::Exact(version) => Some(Series::of(version)),
        }
    }
}

impl FromStr for JuliaRequest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unknown = || {
            format!(
                "`{text}` is not a Julia version. Write a series such as \"1.12\", or \"1.12.5\"."
            )
        };
        let request = match numbers(bare(text)).as_deref() {
            Some([1]) => Self::Any,
            Some([1, minor]) => Self::Series(*minor),
            _ => Self::Exact(
                text.parse().ok().filter(|v: &Version| v.major == 1).ok_or_else(unknown)?,
            ),
        };
        match request.series() {
            Some(series) if series.minor() == 1 => {
                Err(format!("Julia {text} is too old. Did you mean `1.10`?"))
            }
            Some(series) if series.is_too_old() => {
                Err(format!("Julia {text} is too old. Use {} or later.", Series::OLDEST))
            }
            _ => Ok(request),
        }
    }
}

impl fmt::Display for JuliaRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("1"),
            Self::Series(minor) => write!(f, "1.{minor}"),
            Self::Exact(version) => version.fmt(f),
        }
    }
}

serde_as_text!(JuliaRequest);

#[cfg(test)]
#[test]
fn a_series_takes_no_prerelease() {
    let series: JuliaRequest = "1.12".parse().unwrap();
    assert!(series.matches(&"1.12.5".parse().unwrap()));
    assert!(!series.matches(&"1.12.0-rc1".parse().unwrap()));
    assert!("1.1".parse::<JuliaRequest>().unwrap_err().contains("`1.10`"));
    for text in ["1", "1.12", "1.13.0-rc1"] {
        assert_eq!(text.parse::<JuliaRequest>().unwrap().to_string(), text);
    }
}
