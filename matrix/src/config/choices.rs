//! The values that an artifact's keys can have.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    #[default]
    Sysimage,
    App,
    Library,
}

impl Kind {
    /// Whether the download holds Julia's runtime, so that its user needs no Julia.
    pub fn carries_julia(self) -> bool {
        match self {
            Self::Sysimage => false,
            Self::App | Self::Library => true,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Leaks {
    #[default]
    Repair,
    Fail,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compile {
    #[default]
    Default,
    All,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write true, false, or a list of artifact names")]
pub enum LazyArtifacts {
    All(bool),
    Named(Vec<String>),
}

/// How an image is made.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Backend {
    /// Julia compiles everything again, into one whole image.
    #[default]
    Native,
    /// The same by way of PackageCompiler.jl, which links with a C compiler.
    PackageCompiler,
    /// The image borrows the machine code that Julia and the packages already have.
    Chained,
}

impl Backend {
    pub fn is_native(&self) -> bool {
        *self == Self::Native
    }

    /// The backend under which its environment is locked. Only PackageCompiler adds a package to
    /// that.
    pub fn for_locking(self) -> Self {
        match self {
            Self::Native | Self::Chained => Self::Native,
            Self::PackageCompiler => Self::PackageCompiler,
        }
    }
}

/// Whether the same inputs are to give the same bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reproducible {
    /// This is also what the jobs of version 0.1.0 mean.
    #[default]
    No,
    /// Where that cannot be done, the build goes on without.
    Preferred,
    Required,
}

impl Reproducible {
    pub fn is_no(&self) -> bool {
        *self == Self::No
    }
}
