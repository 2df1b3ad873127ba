//! The processes that load the packages and run a workload, while Julia traces what it compiles.

use std::path::PathBuf;

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::system::cuda;
use jlkiln_runner::Result;
use jlkiln_runner::host::tree;
use jlkiln_runner::process::{DefaultCauses, Failure, Stop};
use jlkiln_triage::CauseId;

use super::statements::Statements;
use super::{ARTIFACTS, COMMON_KERNELS, KERNELS, STATEMENTS, artifacts_in};
use crate::environment::{Build, Role};
use crate::phases::{WHILE_LOADING, scripts};
use crate::protocol::precompile::{CudaWork, KernelFiles, Traced, Workload};
use crate::workspace::{ArtifactUse, Dependency, caches_in};

/// What is done once the packages have loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Work {
    LoadOnly,
    /// The workload runs, on whatever this machine has.
    Anywhere,
    OnGpu,
    WithoutGpu,
}

/// How one run of the packages went.
pub(super) enum Outcome {
    Passed(Traced),
    FailedToLoad(Failure),
    WorkloadFailed(Failure),
}

pub(super) struct Tracer<'a> {
    pub build: &'a Build<'a>,
    pub backend: Backend,
    pub dependencies: &'a [Dependency],
}

impl Tracer<'_> {
    pub fn folder(&self) -> PathBuf {
        self.build.workspace.file("trace")
    }

    pub fn load_only(&self) -> Result<(), Stop> {
        self.run_once(Work::LoadOnly, None)?.require_pass()?;
        Ok(())
    }

    pub fn take(&self, trace: &Archive) -> Result<(), Stop> {
        self.load_only()?;
        files::remove_tree(&self.folder())?;
        Ok(self.build.files.unpack_source(trace, &self.folder())?)
    }

    /// Runs each workload in a process of its own, until one fails.
    pub fn run(&self, work: Work) -> Result<Outcome, Stop> {
        files::remove_tree(&self.folder())?;
        let file = self.folder().join(STATEMENTS);
        let workloads =
            if work == Work::LoadOnly { &[] } else { &*self.build.job.options.workload };
        let mut workloads = workloads.iter();
        let mut workload = workloads.next();
        let mut statements = Statements::default();
        loop {
            let outcome = self.run_warm(work, workload)?;
            let own_parts = match &outcome {
                Outcome::Passed(traced) => traced.own_parts.as_slice(),
                _ => &[],
            };
            statements.add(&files::optional(fs::read(&file))?.unwrap_or_default(), own_parts);
            workload = workloads.next();
            if workload.is_none() || !matches!(outcome, Outcome::Passed(_)) {
                statements.write(&file)?;
                return Ok(outcome);
            }
        }
    }

    /// Gives the same trace whichever caches the side depot had.
    fn run_warm(&self, work: Work, workload: Option<&String>) -> Result<Outcome, Stop> {
        let side_depot = self.build.workspace.side_depot();
        let caches = caches_in(&side_depot);
        let outcome = self.run_once(work, workload)?;
        if matches!(outcome, Outcome::Passed(_)) && caches_in(&side_depot) != caches {
            return self.run_once(work, workload);
        }
        Ok(outcome)
    }

    fn run_once(&self, work: Work, workload: Option<&String>) -> Result<Outcome, Stop> {
        let build = self.build;
        let folder = self.folder();
        fs::create_dir_all(&folder)?;
        for name in [STATEMENTS, KERNELS, COMMON_KERNELS] {
            files::remove(&folder.join(name))?;
        }
        let mut julia = build.julia(Role::Run, self.backend)?.on_baseline_cpu();
        julia.command.arg("--trace-compile").arg(folder.join(STATEMENTS));
        julia.folder = build.project_folder();

        let mut request = Workload { packages: &build.job.roots, workload: None, cuda: None };
        if work != Work::LoadOnly {
            request.workload =
                workload.map(|script| build.program_path(&julia.folder.join(script)));
            request.cuda = self.cuda_work(work);
        }
        match work {
            Work::LoadOnly | Work::Anywhere => {}
            Work::WithoutGpu => julia.sandbox.hide_gpus(),
            Work::OnGpu => julia.sandbox.show_gpus(build.host, &build.workspace.file("gpu"))?,
        }
        let (process, traced) = match request.workload {
            Some(_) => self.leaving_no_writes(|| self.noting_artifacts(|| julia.ask(&request)))?,
            None => julia.ask(&request)?,
        };

        let in_workload = DefaultCauses { exit: CauseId::WorkloadFailed, ..WHILE_LOADING };
        let failed = match traced.is_some() && request.workload.is_some() {
            true => process.failure(in_workload).map(Outcome::WorkloadFailed),
            false => process.failure(WHILE_LOADING).map(Outcome::FailedToLoad),
        };
        Ok(failed.unwrap_or_else(|| Outcome::Passed(traced.unwrap_or_default())))
    }

    fn cuda_work(&self, work: Work) -> Option<CudaWork> {
        let path = |name: &str| self.build.program_path(&self.folder().join(name));
        let mut packages = self.build.job.packages.iter();
        packages.any(|package| cuda::PACKAGES.contains(&package.name.as_str())).then(|| CudaWork {
            trace: path(STATEMENTS),
            kernels: (work == Work::OnGpu)
                .then(|| KernelFiles { launched: path(KERNELS), common: path(COMMON_KERNELS) }),
        })
    }

    fn noting_artifacts<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (result, mut used) = ArtifactUse::of(&self.build.workspace).during(work)?;
        used.extend(artifacts_in(&self.folder())?);
        if !used.is_empty() {
            fs::write(self.folder().join(ARTIFACTS), Vec::from_iter(used).join("\n"))?;
        }
        Ok(result)
    }

    /// Runs `work` on copies of the project's files, so that nothing which it writes is shipped.
    fn leaving_no_writes<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T, Stop> {
        let workspace = &self.build.workspace;
        let folders = [
            (workspace.project(), workspace.file("own-project")),
            (workspace.developed(), workspace.file("own-dev")),
        ];
        for (folder, aside) in &folders {
            files::rename(folder, aside)?;
            tree::copy_with_times(aside, folder)?;
        }
        let result = work()?;
        for (folder, aside) in &folders {
            files::remove_tree(folder)?;
            files::rename(aside, folder)?;
        }
        scripts::restore(self.build, self.dependencies)?;
        Ok(result)
    }
}

impl Outcome {
    pub fn require_pass(self) -> Result<Traced, Stop> {
        match self {
            Self::Passed(traced) => Ok(traced),
            Self::FailedToLoad(failure) | Self::WorkloadFailed(failure) => {
                Err(Stop::Failed(failure))
            }
        }
    }
}
