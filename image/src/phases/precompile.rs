//! Making the packages' caches before anything loads them.

use jlkiln_matrix::config::Backend;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_runner::host;
use jlkiln_runner::process::Stop;
use jlkiln_supervise::Ending;

use super::{WHILE_LOADING, require_chain_step, trace};
use crate::environment::{Build, Role};
use crate::plan::{Attempt, Halt, NotChained, Setback};
use crate::protocol::precompile::{
    CacheFile, Precompile, Precompiled, RECOMPILED_PACKAGE, Recompiling,
};

/// What one precompile process of a large package may need.
const MEMORY: u64 = 3 << 29;
/// Dependencies often form a line, and then only threads can keep the other cores busy.
const MOST_THREADS: usize = 4;

#[derive(Default)]
pub(crate) struct Caches {
    /// Those that were made in isolation.
    pub isolated: Vec<CacheFile>,
    /// A package with the code that the project's dependencies invalidate. The image loads it last.
    pub recompiled: Option<Package>,
}

/// Makes the caches that `attempt` writes `packages` from. For a chained image, it first compares
/// this Julia with its layout.
pub(crate) fn run(
    build: &Build<'_>,
    attempt: &Attempt,
    packages: &[Package],
) -> Result<Caches, Halt> {
    build.phase("precompile");
    let is_chained = attempt.backend == Backend::Chained;
    let threads = attempt.threads.min(MOST_THREADS);
    let isolation = build.isolation(threads);
    if !is_chained && isolation.is_none() {
        by_loading(build)?;
        return Ok(Caches::default());
    }

    let affordable = (build.host.free_memory() / MEMORY) as usize;
    let processes = host::cores().min(affordable).max(1);
    let layout = if is_chained { build.layout() } else { None };
    let mut julia = build.julia(Role::Precompile(threads), attempt.backend)?;
    julia.folder = build.project_folder();
    let recompiling = if is_chained { recompiling(build, packages) } else { None };
    let request = Precompile { packages, processes, layout, isolation, recompiling };
    let (process, reply) = julia.interpreted().on_baseline_cpu().ask(&request)?;

    let caches = match reply {
        Some(Precompiled { obstacle: None, caches, recompiled }) => {
            let recompiled = recompiled.map(|uuid| Package::named(RECOMPILED_PACKAGE, &uuid));
            Caches { isolated: caches, recompiled }
        }
        Some(Precompiled { obstacle: Some(evidence), .. }) => {
            let reason = NotChained::UnexpectedJulia(evidence.clone());
            return Err(Setback::ChainFailed { reason, evidence, failure: None }.into());
        }
        None if is_chained => {
            require_chain_step(&process, NotChained::NotExamined)?;
            Caches::default()
        }
        None => Caches::default(),
    };
    match process.failure(WHILE_LOADING) {
        None => Ok(caches),
        Some(failure) if process.report.ending == Ending::Idle => {
            Err(Setback::PrecompileHung(failure).into())
        }
        Some(failure) => Err(Stop::Failed(failure).into()),
    }
}

/// An image without the project's own package is not built again after an edit of that.
fn recompiling<'a>(build: &Build<'_>, packages: &'a [Package]) -> Option<Recompiling<'a>> {
    let project = packages.iter().find(|package| package.name == build.job.origin.project)?;
    let folder = build.program_path(&build.workspace.generated_packages());
    build.toolchain.series().can_keep_recompiled_code.then_some(Recompiling { project, folder })
}

/// Loads the packages once, so that Julia precompiles them before the workload runs. The files that
/// they write meanwhile are shipped, and the workload's are not.
pub(crate) fn by_loading(build: &Build<'_>) -> Result<(), Stop> {
    let options = &build.job.options;
    if options.workload.is_empty() || options.trim {
        return Ok(());
    }
    trace::load_only(build, Backend::Native)
}
