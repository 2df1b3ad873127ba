//! Running the workload, whose trace says what an image must have compiled.

use std::collections::BTreeSet;
use std::path::PathBuf;

use fs_err as fs;
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::record::job::GpuTrace;
use jlkiln_matrix::system::cuda;
use jlkiln_matrix::{Finding, Status};
use jlkiln_runner::Result;
use jlkiln_runner::host::tree;
use jlkiln_runner::inspect::secrets;
use jlkiln_runner::process::{DefaultCauses, Failure, Stop};
use jlkiln_triage::CauseId;

use super::{WHILE_LOADING, scripts};
use crate::environment::{Build, Role};
use crate::protocol::precompile::{CudaWork, KernelFiles, Traced, Workload};
use crate::workspace::{ArtifactUse, Dependency, caches_in};

/// The names of a trace's files, in its folder and in its archive.
const STATEMENTS: &str = "trace.jl";
const KERNELS: &str = "kernels.jls";
const COMMON_KERNELS: &str = "common-kernels.jls";
const ARTIFACTS: &str = "artifacts.txt";

/// What a workload compiled.
pub(crate) struct Trace {
    folder: PathBuf,
    /// Present if it ran on a GPU, now or for an earlier build.
    pub gpu: Option<GpuTrace>,
    /// Why a workload that wants a GPU did not run on one now.
    pub warning: Option<Finding>,
}

impl Trace {
    /// The file of `precompile` statements.
    pub fn statements(&self) -> Option<PathBuf> {
        self.file(STATEMENTS)
    }

    /// The file of the kernels that the workload launched, if any can be shipped.
    pub fn launched_kernels(&self) -> Option<PathBuf> {
        self.file(KERNELS)
    }

    /// The file of the further kernels that the common operations on arrays launched.
    pub fn common_kernels(&self) -> Option<PathBuf> {
        self.file(COMMON_KERNELS)
    }

    fn file(&self, name: &str) -> Option<PathBuf> {
        Some(self.folder.join(name)).filter(|file| file.exists())
    }

    /// The hashes of the lazy artifacts that it asked for.
    pub fn artifacts(&self) -> Result<BTreeSet<String>> {
        let text = files::optional(fs::read_to_string(self.folder.join(ARTIFACTS)))?;
        Ok(text.unwrap_or_default().lines().map(String::from).collect())
    }

    /// Packs it, so that another build can take it as an input.
    pub fn keep(&self, build: &Build<'_>) -> Result<Archive, Stop> {
        let names = [STATEMENTS, KERNELS, COMMON_KERNELS, ARTIFACTS].into_iter();
        let listing: Listing =
            names.filter_map(|name| Some((name.into(), Content::File(self.file(name)?)))).collect();
        // A type's parameter may be any symbol, and the trace is published.
        let secrets = secrets::scan_listing(&listing)?;
        let allowed = &build.job.options.allow;
        build.log.add_findings(secrets.into_iter().map(|secret| secret.unless_allowed(allowed)))?;
        Ok(build.files.put_source(&listing)?)
    }
}

/// What is done once the packages have loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    LoadOnly,
    /// The workload runs, on whatever this machine has.
    Anywhere,
    OnGpu,
    WithoutGpu,
}

/// How one run of the packages went.
enum Outcome {
    Passed(Traced),
    FailedToLoad(Failure),
    WorkloadFailed(Failure),
}

/// Traces the workload, or takes the trace that came with the job. The packages are loaded in any
/// case, since that makes any cache which they still lack.
pub(crate) fn run(
    build: &Build<'_>,
    backend: Backend,
    dependencies: &[Dependency],
) -> Result<Trace, Stop> {
    let Build { job, host, .. } = build;
    let tracer = Tracer { build, backend, dependencies };
    let mut trace = Trace { folder: tracer.folder(), gpu: None, warning: None };
    let cells = job.workload_cells();
    let has_gpu =
        !host.gpu_ids.is_empty() && cells.iter().any(|cell| host.machine.mismatch(cell).is_none());
    let repeated = job.repeats.as_ref().and_then(|original| original.recipe.trace.as_ref());

    if job.options.trim {
        tracer.run(Work::LoadOnly)?.require_pass()?;
    } else if has_gpu {
        let traced = tracer.run(Work::OnGpu)?.require_pass()?;
        let gpu = &host.machine.gpus[0];
        trace.gpu = Some(GpuTrace {
            files: trace.keep(build)?,
            gpu: gpu.name.clone(),
            capability: Some(gpu.capability),
            kernels_launched: Some(traced.launched),
            inputs: job.code_digest(),
        });
    } else if let Some(earlier) = &job.earlier_trace {
        tracer.take(&earlier.files)?;
        let age = match earlier.inputs == job.code_digest() {
            true => "for the same inputs",
            false => "for an earlier build, so newer code is compiled on first use",
        };
        let consequence = format!("The image has what it compiled on {} {age}.", earlier.gpu);
        // A repeat is meant to take the trace of the build that it repeats.
        trace.warning = job.repeats.is_none().then(|| without_gpu(&consequence));
        trace.gpu = Some(earlier.clone());
    } else if let Some(repeated) = repeated {
        tracer.take(repeated)?;
    } else if !cells.is_empty() {
        match tracer.run(Work::WithoutGpu)? {
            // It may well fail, and what it has compiled by then is still of use.
            Outcome::WorkloadFailed(Failure { status: Status::Fail, .. }) => {
                build.log.line("The workload failed without a GPU, and the build goes on.");
            }
            other => _ = other.require_pass()?,
        }
        let consequence = "No earlier trace exists, so GPU code is compiled at each start.";
        trace.warning = Some(without_gpu(consequence));
    } else {
        tracer.run(Work::Anywhere)?.require_pass()?;
    }
    Ok(trace)
}

pub(super) fn load_only(build: &Build<'_>, backend: Backend) -> Result<(), Stop> {
    Tracer { build, backend, dependencies: &[] }.run_once(Work::LoadOnly)?.require_pass()?;
    Ok(())
}

fn without_gpu(consequence: &str) -> Finding {
    let message = format!("The workload did not run on a GPU. {consequence}");
    CauseId::WorkloadWithoutGpu.finding().saying(message).into_warning()
}

struct Tracer<'a> {
    build: &'a Build<'a>,
    backend: Backend,
    dependencies: &'a [Dependency],
}

impl Tracer<'_> {
    fn folder(&self) -> PathBuf {
        self.build.workspace.file("trace")
    }

    fn take(&self, trace: &Archive) -> Result<(), Stop> {
        self.run_once(Work::LoadOnly)?.require_pass()?;
        files::remove_tree(&self.folder())?;
        Ok(self.build.files.unpack_source(trace, &self.folder())?)
    }

    /// Gives the same trace whichever caches the side depot had, and in whichever order tasks ran.
    fn run(&self, work: Work) -> Result<Outcome, Stop> {
        let side_depot = self.build.workspace.side_depot();
        let caches = caches_in(&side_depot);
        let mut outcome = self.run_once(work)?;
        if matches!(outcome, Outcome::Passed(_)) && caches_in(&side_depot) != caches {
            outcome = self.run_once(work)?;
        }
        let own_parts = match &outcome {
            Outcome::Passed(traced) => traced.own_parts.as_slice(),
            _ => &[],
        };
        let file = self.folder().join(STATEMENTS);
        if let Some(statements) = files::optional(fs::read(&file))? {
            fs::write(file, sorted_lines(&statements, own_parts))?;
        }
        Ok(outcome)
    }

    fn run_once(&self, work: Work) -> Result<Outcome, Stop> {
        let build = self.build;
        let folder = self.folder();
        files::remove_tree(&folder)?;
        fs::create_dir_all(&folder)?;
        let mut julia = build.julia(Role::Run, self.backend)?.on_baseline_cpu();
        julia.command.arg("--trace-compile").arg(folder.join(STATEMENTS));
        julia.folder = build.project_folder();

        let mut request = Workload { packages: &build.job.roots, workload: None, cuda: None };
        if work != Work::LoadOnly {
            let script = build.job.options.workload.as_ref();
            request.workload = script.map(|script| build.program_path(&julia.folder.join(script)));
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
        let (result, used) = ArtifactUse::of(&self.build.workspace).during(work)?;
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
    fn require_pass(self) -> Result<Traced, Stop> {
        match self {
            Self::Passed(traced) => Ok(traced),
            Self::FailedToLoad(failure) | Self::WorkloadFailed(failure) => {
                Err(Stop::Failed(failure))
            }
        }
    }
}

/// The lines of `text`, sorted and each once, but for those that start in a range of `left_out`.
fn sorted_lines(text: &[u8], left_out: &[(usize, usize)]) -> Vec<u8> {
    let mut lines = BTreeSet::new();
    let mut offset = 0;
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        if !left_out.iter().any(|(start, end)| (*start..*end).contains(&offset)) {
            lines.insert(line);
        }
        offset += line.len();
    }
    Vec::from_iter(lines).concat()
}

#[cfg(test)]
#[test]
fn a_trace_keeps_what_ran_after_the_kernels_were_written_down() {
    let trace = b"workload\ncapture\nat exit\nworkload\n";
    assert_eq!(sorted_lines(trace, &[(9, 17)]), b"at exit\nworkload\n");
}
