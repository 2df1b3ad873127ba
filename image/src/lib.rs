//! Building a sysimage, an app or a library. `docs/architecture.md` follows one build through its
//! processes, depots and files.
//!
//! Each module uses only those that are listed above it, which `cargo xtask lint` checks.

pub mod programs;

pub mod protocol;

mod plan;

pub mod workspace;

mod environment;

mod linker;

mod bundle;

mod phases;

mod backend;

mod attempts;

pub mod compare;

use jlkiln_matrix::Finding;
use jlkiln_matrix::advisory::repair_obstacle;
use jlkiln_matrix::record::Image;
use jlkiln_matrix::record::job::BuildJob;
use jlkiln_runner::inspect::secrets;
use jlkiln_runner::job::JobContext;
use jlkiln_runner::process::Stop;
use jlkiln_triage::CauseId;

use self::attempts::{Attempts, image_threads};
use self::backend::Prepared;
use self::environment::{Build, recipe};
use self::phases::write::leaks;
use self::phases::{download, kernels, pack, scripts, self_test, time};
use self::plan::Planner;
use self::protocol::image::LeakPolicy;

/// Builds the best image that `job` and this machine allow, and leaves it among the job's results.
pub fn build(job_context: JobContext<'_>, job: &BuildJob) -> Result<Image, Stop> {
    let log = job_context.log;
    let plan = Planner {
        options: &job.options,
        julia: &job.julia,
        is_repeat: job.repeats.is_some(),
        threads: image_threads(job_context.host),
    };
    let mut attempts = Attempts::new(job_context, plan)?;
    let build = &attempts.run(|attempt| Build::open(job_context, job, attempt))?;
    require_no_secrets(build)?;
    let dependencies = download::run(build)?;
    log.add_findings(download::lost_artifacts(&dependencies))?;
    scripts::run(build, &dependencies)?;
    let leak_policy = leak_policy(build)?;

    let mut kept: Option<Prepared> = None;
    let linked = attempts.run(|attempt| {
        let prepared = match kept.take().filter(|kept| kept.backend == attempt.backend) {
            Some(prepared) => prepared,
            None => backend::prepare(build, attempt, &dependencies, leak_policy)?,
        };
        backend::finish(build, attempt, kept.insert(prepared))
    })?;
    let Prepared { caches, trace, .. } = kept.expect("an image was written from it");
    log.add_findings(leaks::repaired(build, &linked.contents.leaks))?;
    log.add_findings(trace.warning.clone())?;

    let loaded = &linked.contents.loaded;
    let used = bundle::used_artifacts(build, &dependencies, loaded, trace.artifacts()?)?;
    let mut recipe = attempts.run(|attempt| recipe::of_image(build, attempt, &caches.isolated))?;
    if let Some(recipe) = &mut recipe {
        recipe.used_artifacts = used.clone();
        if trace.gpu.is_none() && !job.options.trim {
            recipe.trace = Some(trace.keep(build)?);
        }
    }
    let packed = pack::run(build, &dependencies, &linked, &used)?;
    // This runs the packages again, so it comes after all that they could change has been packed.
    let startup = time::run(build, &linked)?;

    let attempt = attempts.current;
    let kernels = kernels::count(&trace, linked.contents.kernels);
    let warn = |kernels| kernels::none_shipped(build, attempt.backend, &trace, kernels);
    log.add_findings(kernels.as_ref().and_then(warn))?;
    let is_loaded = |uuid: &String| linked.contents.loaded.contains(uuid);
    Ok(Image {
        archive: packed.archive,
        glibc: packed.glibc,
        cpu_level: packed.cpu_level,
        largest: packed.largest,
        startup,
        packages: job.packages.iter().filter(|it| is_loaded(&it.uuid)).cloned().collect(),
        repaired: linked.contents.repaired,
        backend: Some(attempt.backend),
        fallback_reason: attempt.not_chained.as_ref().map(ToString::to_string),
        gpu_trace: trace.gpu,
        kernels,
        recipe,
        irreproducible_reason: attempt.recording.obstacle().map(ToString::to_string),
    })
}

/// The leaks that a whole image of `job` would have. With `deep`, they are read from its bitcode.
pub fn scan(job_context: JobContext<'_>, job: &BuildJob, deep: bool) -> Result<Vec<Finding>, Stop> {
    let build = &Build::ordinary(job_context, job)?;
    let dependencies = download::run(build)?;
    scripts::run(build, &dependencies)?;
    if !deep && let Some(fault) = self_test::run(build)? {
        return Ok(vec![fault]);
    }
    let policy = if deep { LeakPolicy::Keep } else { LeakPolicy::Report };
    Ok(leaks::findings(build, &backend::scan(build, &dependencies, policy)?))
}

/// The sources are published too, and a secret is cheaper to find before the build than after.
fn require_no_secrets(build: &Build<'_>) -> Result<(), Stop> {
    if build.job.options.allow.iter().any(|cause| cause == CauseId::SecretInImage.as_str()) {
        return Ok(());
    }
    build.log.add_findings(secrets::scan_listing(&build.workspace.own_files()?)?)
}

fn leak_policy(build: &Build<'_>) -> Result<LeakPolicy, Stop> {
    if !build.toolchain.series().is_known()
        && let Some(fault) = self_test::run(build)?
    {
        // A scan that has failed its self-test could do harm.
        build.log.add_warning(fault.into_warning());
        return Ok(LeakPolicy::Ignore);
    }
    let can_repair = repair_obstacle(&build.job.options).is_none();
    Ok(if can_repair { LeakPolicy::Repair } else { LeakPolicy::Fail })
}
