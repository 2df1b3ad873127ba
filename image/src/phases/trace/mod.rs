//! Running the workload, whose trace says what an image must have compiled.

mod statements;
mod tracer;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::record::job::GpuTrace;
use jlkiln_matrix::{Finding, Status, text};
use jlkiln_runner::Result;
use jlkiln_runner::inspect::secrets;
use jlkiln_runner::process::{Failure, Stop};
use jlkiln_triage::CauseId;

use self::statements::Statements;
use self::tracer::{Outcome, Tracer, Work};
use crate::environment::Build;
use crate::workspace::Dependency;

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
        artifacts_in(&self.folder)
    }

    /// Adds the files that the artifact names in `statements`.
    fn add_listed_statements(&self, build: &Build<'_>) -> Result<()> {
        let file = self.folder.join(STATEMENTS);
        let mut statements = Statements::default();
        statements.add(&files::optional(fs::read(&file))?.unwrap_or_default(), &[]);
        for name in &build.job.options.statements {
            let listed = text::decode(&fs::read(build.project_folder().join(name))?);
            statements.add(listed.as_bytes(), &[]);
        }
        Ok(statements.write(&file)?)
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

fn artifacts_in(folder: &Path) -> Result<BTreeSet<String>> {
    let text = files::optional(fs::read_to_string(folder.join(ARTIFACTS)))?;
    Ok(text.unwrap_or_default().lines().map(String::from).collect())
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
    if !job.options.statements.is_empty() {
        trace.add_listed_statements(build)?;
    }
    Ok(trace)
}

pub(super) fn load_only(build: &Build<'_>, backend: Backend) -> Result<(), Stop> {
    Tracer { build, backend, dependencies: &[] }.load_only()
}

fn without_gpu(consequence: &str) -> Finding {
    let message = format!("The workload did not run on a GPU. {consequence}");
    CauseId::WorkloadWithoutGpu.finding().saying(message).into_warning()
}
