//! Making the packages' caches before anything loads them.

use jlkiln_matrix::config::Backend;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_runner::host;
use jlkiln_runner::process::Stop;
use jlkiln_supervise::Ending;

use super::{WHILE_LOADING, require_chain_step, trace};
use crate::environment::{Build, Role};
use crate::plan::{Attempt, Halt, NotChained, Setback};
use crate::protocol::precompile::{CacheFile, Precompile, Precompiled};

/// What one precompile process of a large package may need.
const MEMORY: u64 = 3 << 29;
/// Dependencies often form a line, and then only threads can keep the other cores busy.
const MOST_THREADS: usize = 4;

/// Makes the caches that `attempt` writes `packages` from. It returns those that were made in
/// isolation. For a chained image, it first compares this Julia with its layout.
pub(crate) fn run(
    build: &Build<'_>,
    attempt: &Attempt,
    packages: &[Package],
) -> Result<Vec<CacheFile>, Halt> {
    build.phase("precompile");
    let is_chained = attempt.backend == Backend::Chained;
    let threads = attempt.threads.min(MOST_THREADS);
    let isolation = build.isolation(threads);
    if !is_chained && isolation.is_none() {
        by_loading(build)?;
        return Ok(Vec::new());
    }

    let affordable = (build.host.free_memory() / MEMORY) as usize;
    let processes = host::cores().min(affordable).max(1);
    let layout = if is_chained { build.layout() } else { None };
    let mut julia = build.julia(Role::Precompile(threads), attempt.backend)?;
    julia.folder = build.project_folder();
    let request = Precompile { packages, processes, layout, isolation };
    let (process, reply) = julia.interpreted().on_baseline_cpu().ask(&request)?;

    let caches = match reply {
        Some(Precompiled { obstacle: None, caches }) => caches,
        Some(Precompiled { obstacle: Some(evidence), .. }) => {
            let reason = NotChained::UnexpectedJulia(evidence.clone());
            return Err(Setback::ChainFailed { reason, evidence, failure: None }.into());
        }
        None if is_chained => {
            require_chain_step(&process, NotChained::NotExamined)?;
            Vec::new()
        }
        None => Vec::new(),
    };
    match process.failure(WHILE_LOADING) {
        None => Ok(caches),
        Some(failure) if process.report.ending == Ending::Idle => {
            Err(Setback::PrecompileHung(failure).into())
        }
        Some(failure) => Err(Stop::Failed(failure).into()),
    }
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
