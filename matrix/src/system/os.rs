//! Operating systems, and the binary platforms that they share.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::spelling;
use crate::version::Glibc;

/// What one build can serve, named by Julia's triplet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Platform {
    #[serde(rename = "x86_64-linux-gnu")]
    LinuxX64,
    #[serde(rename = "aarch64-linux-gnu")]
    LinuxArm64,
    #[serde(rename = "x86_64-w64-mingw32")]
    WindowsX64,
}

impl Platform {
    pub fn triplet(self) -> &'static str {
        match self {
            Self::LinuxX64 => "x86_64-linux-gnu",
            Self::LinuxArm64 => "aarch64-linux-gnu",
            Self::WindowsX64 => "x86_64-w64-mingw32",
        }
    }

    pub fn is_windows(self) -> bool {
        self == Self::WindowsX64
    }

    /// Where Julia, and so a bundle, keeps its system image.
    pub fn image_path(self) -> &'static str {
        if self.is_windows() { "lib/julia/sys.dll" } else { "lib/julia/sys.so" }
    }

    /// Whether `path` in a bundle is the image, or a file that belongs to it, such as a donor.
    pub fn is_part_of_image(self, path: &str) -> bool {
        path.starts_with(self.image_path())
    }

    /// Where Julia, and so an app, keeps its program.
    pub fn julia_path(self) -> &'static str {
        if self.is_windows() { "bin/julia.exe" } else { "bin/julia" }
    }

    /// The library whose digest names a build of Julia.
    pub fn runtime_path(self) -> &'static str {
        if self.is_windows() {
            "bin/libjulia-internal.dll"
        } else {
            "lib/julia/libjulia-internal.so"
        }
    }

    /// A CPU target that starts on every processor of the platform.
    ///
    /// On x86-64 it has a second variant with AVX2 and FMA, as stock Julia does. In a plain
    /// `generic` image, Base's own maths, such as `exp`, takes over twice as long.
    pub fn portable_cpu_target(self) -> &'static str {
        match self {
            Self::LinuxX64 | Self::WindowsX64 => "generic;haswell,-rdrnd",
            Self::LinuxArm64 => "generic",
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.triplet())
    }
}

/// Releases that [`GLIBC_SINCE`] is exact for, or that have no glibc. A misspelling is corrected
/// towards these.
const RELEASES: &[&str] = &[
    "ubuntu-20.04",
    "ubuntu-22.04",
    "ubuntu-24.04",
    "ubuntu-26.04",
    "debian-10",
    "debian-11",
    "debian-12",
    "debian-13",
    "rocky-8",
    "rocky-9",
    "windows-10",
    "windows-11",
    "windows-2016",
    "windows-2019",
    "windows-2022",
    "windows-2025",
];

/// A release, and its glibc.
type Since = (u32, Glibc);

/// Some families, and the glibc that they have had at least, from each release on.
const GLIBC_SINCE: &[(&[&str], &[Since])] = &[
    (
        &["rhel", "rocky", "almalinux", "centos"],
        &[(8, Glibc(2, 28)), (9, Glibc(2, 34)), (10, Glibc(2, 39))],
    ),
    (
        &["ubuntu", "pop"],
        &[
            (18, Glibc(2, 27)),
            (20, Glibc(2, 31)),
            (22, Glibc(2, 35)),
            (24, Glibc(2, 39)),
            (26, Glibc(2, 43)),
        ],
    ),
    (
        &["debian"],
        &[(10, Glibc(2, 28)), (11, Glibc(2, 31)), (12, Glibc(2, 36)), (13, Glibc(2, 41))],
    ),
    (&["linuxmint"], &[(20, Glibc(2, 31)), (21, Glibc(2, 35)), (22, Glibc(2, 39))]),
    (&["amzn"], &[(2, Glibc(2, 26)), (2023, Glibc(2, 34))]),
    (&["sles", "opensuse"], &[(15, Glibc(2, 26)), (16, Glibc(2, 40))]),
    (
        &["fedora"],
        &[(35, Glibc(2, 34)), (37, Glibc(2, 36)), (40, Glibc(2, 39)), (42, Glibc(2, 41))],
    ),
    (&["nixos"], &[(23, Glibc(2, 37)), (24, Glibc(2, 39))]),
];

/// Distributions, by their `ID` in `/etc/os-release`, of which any release may be named.
const OTHER_FAMILIES: &[&str] = &[
    "almalinux",
    "amzn",
    "arch",
    "centos",
    "fedora",
    "linuxmint",
    "nixos",
    "opensuse",
    "pop",
    "rhel",
    "rocky",
    "sles",
];

/// A system such as `ubuntu-24.04`. As in GitHub's runner names, `-arm` at the end means 64-bit
/// Arm.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Os(String);

impl Os {
    /// Reads a name that a person typed, and refuses one that no machine could ever match.
    pub fn from_config(text: &str) -> Result<Self, String> {
        let os: Self = text.trim().replace([' ', '_'], "-").parse()?;
        let name = os.without_arch();
        let (family, release) = name.split_once('-').unwrap_or((name, ""));
        let plausible = match family {
            "ubuntu" => release.split_once('.').is_some_and(|(year, month)| {
                year.parse().is_ok_and(|y: u8| y >= 18) && matches!(month, "04" | "10")
            }),
            "debian" => release.parse().is_ok_and(|n: u8| (9..30).contains(&n)),
            _ => OTHER_FAMILIES.contains(&family),
        };
        if plausible || RELEASES.contains(&name) {
            return Ok(os);
        }
        let known = RELEASES.iter().rev().copied();
        Err(format!("unknown system `{text}`. {}", spelling::hint(name, known)))
    }

    /// The release of Windows that has this build number.
    pub fn windows(build: u32, is_server: bool) -> Self {
        let release = match (is_server, build) {
            (false, ..22000) => 10,
            (false, _) => 11,
            (true, ..17763) => 2016,
            (true, ..20348) => 2019,
            (true, ..26100) => 2022,
            (true, _) => 2025,
        };
        Self(format!("windows-{release}"))
    }

    /// Orders systems by the age of their libc, oldest first. A build on the oldest starts on the
    /// others. A rolling distribution is the newest, and a release older than any known the oldest.
    pub fn age(&self) -> impl Ord + use<> {
        (self.release().is_none(), self.least_glibc())
    }

    fn release(&self) -> Option<u32> {
        self.without_arch().split(['-', '.']).skip(1).find_map(|part| part.parse().ok())
    }

    fn least_glibc(&self) -> Option<Glibc> {
        let family = self.0.split(['-', '.']).next()?;
        let release = self.release()?;
        let (_, history) = GLIBC_SINCE.iter().find(|(families, _)| families.contains(&family))?;
        history.iter().rfind(|(since, _)| *since <= release).map(|(_, glibc)| *glibc)
    }

    fn without_arch(&self) -> &str {
        self.0.strip_suffix("-arm").unwrap_or(&self.0)
    }

    pub fn platform(&self) -> Platform {
        if self.0.starts_with("windows") {
            Platform::WindowsX64
        } else if self.0.ends_with("-arm") {
            Platform::LinuxArm64
        } else {
            Platform::LinuxX64
        }
    }

    pub fn glibc(&self) -> Option<Glibc> {
        RELEASES.contains(&self.without_arch()).then(|| self.least_glibc())?
    }
}

impl FromStr for Os {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
        if plain && text.starts_with(|c: char| c.is_ascii_alphabetic()) {
            Ok(Self(text.to_ascii_lowercase()))
        } else {
            Err(format!("`{text}` is not a system such as \"ubuntu-24.04\"."))
        }
    }
}

impl fmt::Display for Os {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Os);
