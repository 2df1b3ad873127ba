//! `jlkiln.lock`: the exact Julia builds, and the manifest that each one resolved.

use std::collections::BTreeMap;
use std::str::FromStr;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::config::{Backend, ConfigError};
use crate::series::JuliaRequest;
use crate::system::os::Platform;
use crate::text::spelling;
use crate::version::{Toolkit, Version};

pub const FILE_NAME: &str = "jlkiln.lock";
pub const FORMAT: u32 = 2;

/// Who built a Julia. Two builds of one version are different runtimes.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum JuliaSource {
    Installed,
    Official,
    CondaForge,
}

impl JuliaSource {
    /// In the order in which they are tried.
    pub const ALL: [Self; 3] = [Self::Installed, Self::Official, Self::CondaForge];
}

impl FromStr for JuliaSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL
            .into_iter()
            .find(|source| source.to_string().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| {
            format!(
                "unknown source `{text}`. {}",
                spelling::hint(text, Self::ALL.map(<&str>::from))
            )
        })
    }
}

/// One exact build of Julia.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JuliaPin {
    pub version: Version,
    pub platform: Platform,
    pub source: JuliaSource,
    /// conda's build string.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<String>,
    /// The checksum of the download. An installed Julia has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
    /// The checksum of `libjulia-internal`, which names the runtime wherever it came from.
    pub runtime: Digest,
    #[serde(flatten)]
    pub libraries: CondaLibraries,
}

/// The other packages in the prefix of conda's Julia. A reproducible build needs exactly these. An
/// image runs with any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CondaLibraries {
    /// Each is `name=version=build`.
    #[serde(default, rename = "libraries", skip_serializing_if = "Vec::is_empty")]
    pub specs: Vec<String>,
    /// The SHA-256 of each one's download, by its name. Format 1 has none.
    #[serde(default, rename = "library_sha256", skip_serializing_if = "BTreeMap::is_empty")]
    pub checksums: BTreeMap<String, Digest>,
}

impl CondaLibraries {
    /// Whether these are the packages that `pinned` names.
    pub fn satisfies(&self, pinned: &Self) -> bool {
        let agrees = |(name, sha256): (&String, &Digest)| self.checksums.get(name) == Some(sha256);
        self.specs == pinned.specs && pinned.checksums.iter().all(agrees)
    }
}

impl JuliaPin {
    /// Whether conda built it, wherever it was installed from.
    pub fn is_condas(&self) -> bool {
        self.build.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LockedJulia {
    pub request: JuliaRequest,
    #[serde(flatten)]
    pub pin: JuliaPin,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LockedEnvironment {
    pub julia: Version,
    pub cuda: Option<Toolkit>,
    /// With `packagecompiler`, the manifest holds that package too.
    #[serde(default, skip_serializing_if = "Backend::is_native")]
    pub backend: Backend,
    /// What the resolver was given, by name, so that drift can be named.
    pub inputs: BTreeMap<String, String>,
    pub manifest: String,
}

/// What a package finds while it is built with `reproducible = true`: the day on which the project
/// was locked, and the cores of the machine that locked it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LockedConditions {
    pub date: Date,
    pub cores: usize,
}

impl LockedConditions {
    /// What such a build found under a lock of format 1, which pins neither.
    pub const FORMAT_1: Self = Self { date: Date::constant(2000, 1, 1), cores: 1 };
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    /// Present only if an artifact has `reproducible = true`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conditions: Option<LockedConditions>,
    #[serde(default, rename = "julia")]
    pub julias: Vec<LockedJulia>,
    #[serde(default, rename = "environment")]
    pub environments: Vec<LockedEnvironment>,
}

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("{0}\nIf this is a merge conflict, delete the file and run `jlkiln lock`.")]
    Syntax(ConfigError),
    #[error(" it has format {0}, and this jlkiln reads format {FORMAT}. Upgrade jlkiln.")]
    Newer(u32),
}

impl Lock {
    pub fn parse(text: &str) -> Result<Self, LockError> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let syntax = |error| LockError::Syntax(ConfigError::from_toml(text, &error));
        match toml::from_str::<Header>(text).map_err(syntax)?.format {
            format if format > FORMAT => Err(LockError::Newer(format)),
            _ => toml::from_str(text).map_err(syntax),
        }
    }

    /// A key in `text` that this lock, which was read from it, does not hold.
    pub fn unknown_key(&self, text: &str) -> Option<String> {
        fn find(read: &toml::Value, kept: Option<&toml::Value>) -> Option<String> {
            match read {
                toml::Value::Table(table) => table.iter().find_map(|(key, value)| {
                    match kept.and_then(|kept| kept.get(key)) {
                        None => Some(key.clone()),
                        known => find(value, known),
                    }
                }),
                toml::Value::Array(list) => {
                    let mut numbered = list.iter().enumerate();
                    numbered.find_map(|(at, value)| find(value, kept.and_then(|it| it.get(at))))
                }
                _ => None,
            }
        }
        let mut read: toml::Table = toml::from_str(text).ok()?;
        read.remove("format");
        find(&read.into(), toml::Value::try_from(self).ok().as_ref())
    }

    pub fn to_text(&self) -> String {
        let mut sorted = self.clone();
        sorted.julias.sort_by_key(|julia| (julia.request.clone(), julia.pin.platform));
        sorted
            .environments
            .sort_by_key(|locked| (locked.julia.clone(), locked.cuda, locked.backend));
        let body = toml::to_string_pretty(&sorted).expect("a lock is plain data");
        format!(
            "# Written by jlkiln. Commit it, \
             and refresh it with `jlkiln lock --update`.\nformat = {FORMAT}\n\n{body}"
        )
    }

    pub fn julia(&self, request: &JuliaRequest, platform: Platform) -> Option<&JuliaPin> {
        self.julias
            .iter()
            .find(|j| j.request == *request && j.pin.platform == platform)
            .map(|j| &j.pin)
    }

    pub fn environment(
        &self,
        julia: &Version,
        cuda: Option<Toolkit>,
        backend: Backend,
    ) -> Option<&LockedEnvironment> {
        self.environments
            .iter()
            .find(|locked| (&locked.julia, locked.cuda, locked.backend) == (julia, cuda, backend))
    }
}

/// One line for each name whose value is not the same in `old` and `new`.
pub fn drift<T: PartialEq>(old: &BTreeMap<String, T>, new: &BTreeMap<String, T>) -> Vec<String> {
    let changed = new.iter().filter_map(|(name, now)| match old.get(name) {
        None => Some(format!("{name} was added")),
        Some(was) => (was != now).then(|| format!("{name} changed")),
    });
    let removed = old
        .keys()
        .filter(|name| !new.contains_key(*name))
        .map(|name| format!("{name} was removed"));
    changed.chain(removed).collect()
}
