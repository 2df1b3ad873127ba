//! `jlkiln.toml`.

mod artifact;
mod builders;
mod choices;
mod error;
mod faults;
mod options;
mod overrides;
mod parse;
mod schema;
mod scripts;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

pub use self::artifact::{Artifact, DEPENDENCIES, ExecutableCheck};
pub use self::builders::BuilderId;
pub use self::choices::{Backend, Compile, Kind, LazyArtifacts, Leaks, Reproducible};
pub use self::error::ConfigError;
pub use self::faults::{check_julia_flag, check_name, whole_image_need};
pub use self::options::{BuildOptions, CHECK_BOUNDS, CheckOptions};
pub use self::overrides::Overrides;
pub use self::schema::schema;
pub use self::scripts::Scripts;
use crate::series::JuliaRequest;
use crate::system::os::Os;
use crate::version::{Driver, Toolkit};

pub const FILE_NAME: &str = "jlkiln.toml";

/// What jlkiln builds, where it checks it, and where it publishes it.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "jlkiln.toml")]
pub struct Config {
    pub matrix: Matrix,
    #[serde(rename = "artifact")]
    pub artifacts: Vec<Artifact>,
    #[serde(default)]
    pub files: Files,
    #[serde(default)]
    pub publish: Publish,
    #[serde(default)]
    pub runners: Runners,
}

impl Config {
    /// The artifact that a cell of this config's plan names.
    pub fn artifact(&self, name: &str) -> &Artifact {
        self.artifacts
            .iter()
            .find(|artifact| artifact.name == name)
            .expect("a plan names only its config's artifacts")
    }

    /// For many lookups, since [`Self::artifact`] goes through the whole list each time.
    pub fn artifacts_by_name(&self) -> BTreeMap<&str, &Artifact> {
        self.artifacts.iter().map(|artifact| (artifact.name.as_str(), artifact)).collect()
    }

    /// The config of a project that has none: one sysimage, for this machine.
    pub fn implied(project_name: &str, julia: JuliaRequest) -> Self {
        let plain: String =
            project_name
                .chars()
                .map(|c| {
                    if c.is_ascii_alphanumeric() || c == '_' { c.to_ascii_lowercase() } else { '-' }
                })
                .collect();
        let name = Some(plain.trim_matches('-'))
            .filter(|name| check_name(name).is_ok())
            .unwrap_or("project");
        Self {
            matrix: Matrix { julia: vec![julia], ..Matrix::default() },
            artifacts: vec![Artifact::new(name, Kind::Sysimage)],
            files: Files::default(),
            publish: Publish::default(),
            runners: Runners::default(),
        }
    }
}

/// An empty axis means this machine's system, no CUDA, or any driver.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Matrix {
    /// The systems to check on.
    #[serde(default)]
    pub os: Vec<Os>,
    /// A series or an exact version. The lock file holds the exact build.
    pub julia: Vec<JuliaRequest>,
    /// CUDA toolkits.
    #[serde(default)]
    pub cuda: Vec<Toolkit>,
    /// NVIDIA drivers, each a branch or an exact version.
    #[serde(default)]
    pub driver: Vec<Driver>,
    /// More cells, as in GitHub's matrix.
    #[serde(default)]
    pub include: Vec<Selector>,
    /// Cells to leave out, as in GitHub's matrix.
    #[serde(default)]
    pub exclude: Vec<Selector>,
}

/// An entry of `include` or `exclude`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selector {
    pub os: Option<Os>,
    pub julia: Option<JuliaRequest>,
    pub cuda: Option<Toolkit>,
    pub driver: Option<Driver>,
    pub artifact: Option<String>,
}

/// Changes to which of the project's files a build gets, as `.gitignore` patterns.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Files {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// The dependencies from private repositories that may be published with the images.
    pub private_packages: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Publish {
    /// A folder, s3://bucket/prefix or github://owner/repository.
    pub store: Option<String>,
    /// Where users read the store, if not where it is written.
    pub url: Option<String>,
    /// How long a signed index stays valid.
    pub expires_days: Option<u32>,
    /// Publish even to a store that cannot compare and swap.
    pub single_publisher: bool,
    /// The only machines whose builds count towards a second opinion, as `doctor` names them.
    pub builders: Vec<BuilderId>,
}

/// Which of GitHub's runners take the jobs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Runners {
    /// The systems whose jobs run on GitHub's own machines, unless they need a GPU.
    pub hosted: Vec<Os>,
    /// More labels that every self-hosted runner must have.
    pub labels: Vec<String>,
    /// The labels of the runner that gives second opinions. Default: GitHub's own Ubuntu.
    pub second_opinion: Vec<String>,
    /// Ask for no self-hosted runner. A cell that would need one stays untested.
    pub only_hosted: bool,
}
