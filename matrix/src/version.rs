//! Each kind of version has its own type, so that a driver is never compared with a toolkit.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

pub(crate) fn numbers(text: &str) -> Option<Vec<u32>> {
    text.split('.')
        .map(|part| part.bytes().all(|b| b.is_ascii_digit()).then(|| part.parse().ok())?)
        .collect()
}

pub(crate) fn bare(text: &str) -> &str {
    text.trim().trim_start_matches(['v', 'V'])
}

/// The version of Julia or of a package. Unlike in semver, a JLL's `+N` takes part in ordering.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
    pub pre: Option<String>,
    pub build: Option<String>,
}

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch, pre: None, build: None }
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        // Tags compare by their letters, then their number, so that `rc2` comes before `rc10`.
        fn tag(text: &Option<String>) -> Option<(&str, u64, &str)> {
            let text = text.as_deref()?;
            let letters = text.trim_end_matches(|c: char| c.is_ascii_digit());
            Some((letters, text[letters.len()..].parse().unwrap_or(0), text))
        }
        (self.major, self.minor, self.patch, self.pre.is_none(), tag(&self.pre), tag(&self.build))
            .cmp(&(
                other.major,
                other.minor,
                other.patch,
                other.pre.is_none(),
                tag(&other.pre),
                tag(&other.build),
            ))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        fn split(text: &str, at: char) -> (&str, Option<String>) {
            text.split_once(at).map_or((text, None), |(head, tag)| (head, Some(tag.into())))
        }
        let (rest, build) = split(bare(text), '+');
        let (core, pre) = split(rest, '-');
        let plain =
            |tag: &String| tag.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'.' || b == b'-');
        match numbers(core) {
            Some(parts) if parts.len() <= 3 && pre.iter().chain(&build).all(plain) => {
                let part = |i: usize| parts.get(i).copied().unwrap_or(0);
                Ok(Self { major: part(0), minor: part(1), patch: part(2), pre, build })
            }
            _ => Err(format!("`{text}` is not a version such as 1.2.3")),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)?;
        self.pre.iter().try_for_each(|pre| write!(f, "-{pre}"))?;
        self.build.iter().try_for_each(|build| write!(f, "+{build}"))
    }
}

/// A CUDA toolkit. Only its major and minor numbers select anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Toolkit(pub u32, pub u32);

impl FromStr for Toolkit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match numbers(bare(text)).as_deref() {
            Some([major @ 11..100, minor] | [major @ 11..100, minor, _]) => {
                Ok(Self(*major, *minor))
            }
            Some([major @ 11..100]) => {
                Err(format!("CUDA `{text}` has no minor version. Did you mean `{major}.0`?"))
            }
            _ => Err(format!(
                "`{text}` is not a CUDA toolkit from 11.0 on. Write one such as \"12.9\"."
            )),
        }
    }
}

impl fmt::Display for Toolkit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// An NVIDIA driver: a branch such as `550`, or a release such as `550.54.14`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Driver(Vec<u32>);

impl Driver {
    pub fn branch(&self) -> u32 {
        self.0[0]
    }

    /// Whether `actual` is this release, or a release of this branch.
    pub fn covers(&self, actual: &Driver) -> bool {
        actual.0.starts_with(&self.0)
    }
}

impl FromStr for Driver {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        numbers(bare(text).trim_start_matches(['r', 'R']))
            .filter(|parts| parts.len() <= 3 && parts[0] >= 100)
            .map(Self)
            .ok_or_else(|| {
                format!("`{text}` is not an NVIDIA driver. Write a branch such as \"580\", or \"580.65.06\".")
            })
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0[0])?;
        self.0[1..].iter().try_for_each(|part| write!(f, ".{part:02}"))
    }
}

macro_rules! major_minor {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32, pub u32);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match numbers(text).as_deref() {
                    Some([major, minor, ..]) => Ok(Self(*major, *minor)),
                    _ => Err(format!("`{text}` is not {}", $what)),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}.{}", self.0, self.1)
            }
        }
    };
}

major_minor!(
    /// A release of the GNU C library.
    Glibc,
    "a glibc version"
);
major_minor!(
    /// A GPU's compute capability.
    Capability,
    "a compute capability"
);

serde_as_text!(Version, Toolkit, Driver, Glibc, Capability);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn build_numbers_and_prereleases_are_ordered() {
        let ascending = [
            "13.1.0-beta3",
            "13.1.0-rc2",
            "13.1.0-rc10",
            "13.1.0",
            "13.1.0+2",
            "13.1.0+10",
            "13.1.1",
        ];
        let versions: Vec<Version> = ascending.iter().map(|v| v.parse().unwrap()).collect();
        assert!(versions.windows(2).all(|pair| pair[0] < pair[1]));
    }

    #[test]
    fn drivers_compare_as_numbers() {
        let driver = |text: &str| text.parse::<Driver>().unwrap();
        assert!(driver("570.26") < driver("570.124.06"));
        assert!(driver("580").covers(&driver("580.65.06")));
        assert!(!driver("580.65.06").covers(&driver("580.95.05")));
        assert_eq!(driver("580.65.06").to_string(), "580.65.06");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_parses_prints_back_to_itself(text in "v?[0-9.]{0,9}(-[a-z0-9]{0,3})?(\\+[0-9]{0,2})?|\\PC{0,6}") {
            if let Ok(version) = text.parse::<Version>() {
                prop_assert_eq!(version.to_string().parse(), Ok(version));
            }
            if let Ok(driver) = text.parse::<Driver>() {
                prop_assert_eq!(driver.to_string().parse(), Ok(driver));
            }
        }
    }
}
