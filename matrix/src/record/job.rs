//! A job holds all that a machine needs to build or check, apart from the archives that it names.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::StoredRecord;
use super::input::BuildInput;
use super::recipe::{Conditions, Original};
use crate::config::{BuildOptions, CheckOptions};
use crate::digest::Archive;
use crate::pkg::lock::{self, JuliaPin};
use crate::pkg::manifest::Package;
use crate::plan::{Cell, Target};
use crate::version::{Capability, Version};
use crate::{Digest, Finding};

/// Equal ids mean equal inputs, so the result of one job stands for the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct JobId(pub Digest);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A project's folder in one commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub commit: String,
    /// Git's hash of the folder, which is what a registry and a manifest pin.
    pub tree: String,
}

/// Where the sources came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The project's name, which is also its folder under `dev/` in a bundle.
    pub project: String,
    pub repository: Option<String>,
    pub commit: Option<String>,
    /// Whether the files differed from `commit`.
    pub dirty: bool,
    pub lock: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildJob {
    pub target: Target,
    pub origin: Origin,
    pub julia: JuliaPin,
    pub options: BuildOptions,
    /// In seconds.
    pub timeout: u64,
    /// The environment under `project/`, and each developed package under `dev/`.
    pub source: Archive,
    /// A digest of each thing that affects the image, by the key of its [`BuildInput`].
    pub inputs: BTreeMap<String, Digest>,
    /// Start from an empty workspace, with no cache of an earlier build.
    pub fresh: bool,
    /// The packages to load. The first holds an app's entry point.
    pub roots: Vec<Package>,
    /// Every package in the manifest.
    pub packages: Vec<Package>,
    /// For each developed package, the digest of each file, to tell when an image is stale.
    pub code: BTreeMap<String, BTreeMap<String, Digest>>,
    /// The same for each package from a private repository. `source` has them under `depot/`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub private_code: BTreeMap<String, BTreeMap<String, Digest>>,
    /// The cells of this image that are checked on a GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpu_cells: Vec<Cell>,
    /// What the workload compiled on a GPU for an earlier image. A machine with none uses it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_trace: Option<GpuTrace>,
    /// What was changed in the build's copy of the project, each as a warning.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<Finding>,
    /// It goes into the seed. Otherwise a forced build would make a revoked image again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub salt: Option<u64>,
    /// What every process of the build finds, for `reproducible = true`. Without these, each
    /// process finds the real ones, and the recipe keeps them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Conditions>,
    /// The build whose bytes this one must match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<Original>,
}

/// What a workload compiled while it ran on a GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuTrace {
    /// It lies among a store's sources.
    pub files: Archive,
    /// The GPU's model.
    pub gpu: String,
    /// The first release left this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capability: Option<Capability>,
    /// How many different kernels the workload launched. The first release left this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernels_launched: Option<u32>,
    /// The [`BuildJob::code_digest`] of the build whose workload ran.
    pub inputs: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckJob {
    pub cell: Cell,
    /// The digest of the build's record.
    pub build: Digest,
    pub archive: Archive,
    pub options: CheckOptions,
    /// The smoke test and the files that it reads.
    pub files: Archive,
    /// The digest of the checking code.
    pub checker: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Job {
    Build(Box<BuildJob>),
    Check(Box<CheckJob>),
}

impl BuildJob {
    pub fn id(&self) -> JobId {
        let id = Digest::of_json(&(&self.target, &self.inputs));
        JobId(self.repeats.as_ref().map_or(id, |original| Digest::of_json(&(id, original))))
    }

    /// The job that builds the image of `first` again, and takes its trace as an input.
    pub fn repeating(mut self, first: &StoredRecord) -> Self {
        let Some(image) = &first.record.image else { return self };
        if image.gpu_trace.is_some() || image.recipe.is_some() {
            self.earlier_trace = image.gpu_trace.clone();
            self.gpu_cells.clear();
        }
        self.repeats = image.recipe.clone().map(|recipe| Original {
            record: first.digest,
            archive: image.archive.clone(),
            recipe,
        });
        self
    }

    /// What the job adds to the seed of a reproducible build's image. An option that changes no
    /// code does not change it.
    pub fn seed(&self) -> Digest {
        let mut inputs = self.inputs.clone();
        inputs.remove(&BuildInput::Options.key());
        Digest::of_json(&(inputs, self.salt))
    }

    /// The digest of the inputs that decide what a kernel is. Which jlkiln builds does not.
    pub fn code_digest(&self) -> Digest {
        let mut inputs = self.inputs.clone();
        inputs.remove(&BuildInput::Jlkiln.key());
        Digest::of_json(&inputs)
    }

    /// The cells of which a machine must match one, to run the workload on its GPU.
    pub fn workload_cells(&self) -> &[Cell] {
        if self.options.workload_gpu { &self.gpu_cells } else { &[] }
    }

    /// `None` for a project that is not a package.
    pub fn project_version(&self) -> Option<&Version> {
        let mut packages = self.packages.iter().chain(&self.roots);
        let is_project = |it: &&Package| it.name == self.origin.project && it.path.is_some();
        packages.find(is_project)?.version.as_ref()
    }

    /// The user's files that it gets, each as its package's name and its path there.
    pub fn files(&self) -> impl Iterator<Item = (&String, &String)> {
        let packages = self.code.iter().chain(&self.private_code);
        let code = packages.flat_map(|(name, files)| files.keys().map(move |path| (name, path)));
        code.chain(self.options.traced_files().map(|path| (&self.origin.project, path)))
    }

    /// In words, which inputs are not those of `earlier`. The project's own version is part of the
    /// manifest and of the list of packages, and a new one is a change to neither.
    pub fn changes_since(&self, earlier: &Self) -> Vec<String> {
        let is_alike = |list: fn(&Self) -> &[Package]| {
            let unversioned = |package: &Package| match package.name == self.origin.project {
                true => Package { version: None, ..package.clone() },
                false => package.clone(),
            };
            list(self).iter().map(unversioned).eq(list(earlier).iter().map(unversioned))
        };
        let mut explained = Vec::new();
        let source = BuildInput::Source(&self.origin.project);
        if self.input(source) != earlier.input(source) && is_alike(|job| &job.packages) {
            explained.push(BuildInput::Manifest.key());
        }
        let names = |job: &Self| Vec::from_iter(job.roots.iter().map(|root| root.name.clone()));
        if names(self) == names(earlier) {
            explained.push(BuildInput::Roots.key());
        }
        let [then, now] = [earlier, self].map(|job| {
            let mut inputs = job.inputs.clone();
            inputs.retain(|key, _| !explained.contains(key));
            inputs
        });
        lock::drift(&then, &now)
    }

    pub fn input(&self, input: BuildInput<'_>) -> Option<Digest> {
        self.inputs.get(&input.key()).copied()
    }
}

impl Job {
    pub fn id(&self) -> JobId {
        JobId(match self {
            Self::Build(job) => job.id().0,
            Self::Check(job) => Digest::of_json(&(
                &job.cell,
                job.archive.blob.sha256,
                &job.options,
                &job.files.tree_sha1,
                job.checker,
            )),
        })
    }

    /// The digest of the Julia programs that it runs with, which differs from one jlkiln to the
    /// next.
    pub fn jlkiln_digest(&self) -> Option<Digest> {
        match self {
            Self::Build(job) => job.input(BuildInput::Jlkiln),
            Self::Check(job) => Some(job.checker),
        }
    }

    /// This job, as the jlkiln with this digest runs it. Each jlkiln gives it another id.
    pub fn with_jlkiln(mut self, digest: Digest) -> Self {
        match &mut self {
            Self::Build(job) => _ = job.inputs.insert(BuildInput::Jlkiln.key(), digest),
            Self::Check(job) => job.checker = digest,
        }
        self
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Build(job) if job.repeats.is_some() => write!(f, "{}, again", job.target),
            Self::Build(job) => job.target.fmt(f),
            Self::Check(job) => job.cell.fmt(f),
        }
    }
}
