//! A build: download, precompile, scan, compile, link, pack.

mod backend;
mod bundle;
mod caches;
mod compile;
mod dependencies;
mod edited;
mod kernels;
mod kind;
mod leaks;
mod licences;
mod link;
mod packages;
mod pinned;
mod precompile;
mod prefix;
pub(crate) mod reproducible;
mod scripts;
mod self_test;
mod startup;
mod toolkits;
mod workload;
pub(crate) mod workspace;
mod writer;

use jlkiln_dist::Error as StoreError;
use jlkiln_dist::archive::Effort;
use jlkiln_matrix::Finding;
use jlkiln_matrix::config::Reproducible;
use jlkiln_matrix::job::BuildJob;
use jlkiln_matrix::record::Image;
use jlkiln_triage::CauseId;

use self::backend::native;
use self::compile::Compiler;
use self::reproducible::Comparison;
use self::workload::GpuOutcome;
use self::workspace::Workspace;
use self::writer::Goal;
use super::{JobContext, RecordDraft, add_findings, check};
use crate::Error;
use crate::inspect::secrets;
use crate::julia::process::{JobLog, Stop};
use crate::julia::toolchain::Toolchain;

pub(super) fn run(
    job_context: JobContext<'_>,
    job: &BuildJob,
    draft: &mut RecordDraft,
) -> Result<(), Stop> {
    draft.warnings.extend(job.repairs.clone());
    let image = make_best_image(job_context, job, draft)?;
    require_agreement(job_context, job, &image)?;
    // Otherwise a crash at start-up would wait for a GPU to be found.
    let machine = &job_context.host.machine;
    let can_start = machine.cpu_mismatch(job.options.cpu_baseline()).is_none();
    if !job.gpu_cells.is_empty() && machine.gpus.is_empty() && can_start {
        check::start_only(job_context, &image.archive, &mut draft.log)?;
    }
    draft.image = Some(image);
    Ok(())
}

/// A reproducible image if the job asks for one and that can be done, and else an ordinary one.
fn make_best_image(
    job_context: JobContext<'_>,
    job: &BuildJob,
    draft: &mut RecordDraft,
) -> Result<Image, Stop> {
    if job.options.reproducible == Reproducible::No {
        return make_image(job_context, job, None, draft);
    }
    let reason = match reproducible::toolchain(job_context.context, job)? {
        Ok(toolchain) => return make_image(job_context, job, Some(toolchain), draft),
        Err(reason) => reason,
    };
    if reproducible::is_required(job) {
        return Err(Stop::Failed(vec![reproducible::refusal(&reason)].into()));
    }
    draft.log.line(&format!("Building an image that is not reproducible, because {reason}."));
    Ok(Image { irreproducible_reason: Some(reason), ..make_image(job_context, job, None, draft)? })
}

/// A second opinion fails unless its `image` has the bytes of the first.
fn require_agreement(
    job_context: JobContext<'_>,
    job: &BuildJob,
    image: &Image,
) -> Result<(), Stop> {
    let original = job.repeats.as_ref().filter(|_| job.options.second_opinion);
    let Some(original) = original.filter(|original| original.archive != image.archive) else {
        return Ok(());
    };
    let JobContext { context, files, .. } = job_context;
    let comparison = match Comparison::new(context, files, [&original.archive, &image.archive]) {
        // The first may not even be an archive.
        Err(Error::Store(StoreError::Refused(_))) => Comparison::default(),
        other => other?,
    };
    Err(Stop::Failed(vec![reproducible::disagreement(original, image, &comparison)].into()))
}

/// With an `exact` Julia, the build is a reproducible one.
fn make_image(
    job_context: JobContext<'_>,
    job: &BuildJob,
    exact: Option<Toolchain>,
    draft: &mut RecordDraft,
) -> Result<Image, Stop> {
    let allowed = &job.options.allow;
    let unless_allowed = |findings: Vec<Finding>| {
        findings.into_iter().map(|finding| finding.unless_allowed(allowed)).collect()
    };
    let workspace = Workspace::enter(job_context, job, exact.is_some())?;
    // The sources are published too, and a secret is cheaper to find before the build than after.
    if !allowed.iter().any(|cause| cause == CauseId::SecretInImage.as_str()) {
        add_findings(&mut draft.warnings, secrets::scan_listing(&workspace.own_files()?)?)?;
    }
    let mut compiler = Compiler::prepare(job_context, job, &workspace, exact, &mut draft.log)?;
    draft.warnings.extend(dependencies::lost_artifacts(&compiler.dependencies));
    let refusal = toolkits::refusal(&compiler).map(|it| it.unless_allowed(allowed));
    if let Some(refusal) = refusal.filter(Finding::is_error) {
        return Err(Stop::Failed(vec![refusal].into()));
    }
    if !self_test::is_covered_by_tests(&job.julia.version) {
        compiler.blindness = self_test::run(&mut compiler)?;
        draft.warnings.extend(compiler.blindness.clone().map(Finding::into_warning));
    }
    let built = backend::build(&mut compiler, &mut draft.warnings)?;
    let GpuOutcome { trace: gpu_trace, warning } = std::mem::take(&mut compiler.gpu);
    draft.warnings.extend(warning);

    let recipe = compiler.recipe();

    compiler.phase("pack");
    compiler.restore_packages()?;
    let listing = bundle::listing(&mut compiler, &built)?;
    let secrets = secrets::scan_listing(&bundle::made_here(&listing, &workspace))?;
    let binaries = bundle::scan_binaries(&listing, job.options.kind, &compiler.toolchain)?;
    add_findings(&mut draft.warnings, unless_allowed(secrets))?;
    add_findings(&mut draft.warnings, unless_allowed(binaries.findings))?;
    job_context.context.check_cancelled()?;
    let effort = if job.options.optimize == 0 { Effort::Least } else { Effort::Usual };
    let archive = job_context.files.put_image(&listing, effort)?;
    // It runs the packages again, so it comes after all that they could change has been packed.
    let startup = startup::measure(&mut compiler, &built)?;
    let loaded = job.packages.iter().filter(|package| built.scan.loaded.contains(&package.uuid));
    Ok(Image {
        archive,
        startup,
        glibc: binaries.glibc,
        packages: loaded.cloned().collect(),
        repaired: built.scan.repaired,
        backend: Some(built.backend),
        fallback_reason: built.fallback_reason,
        gpu_trace,
        recipe: recipe.clone().and_then(Result::ok),
        irreproducible_reason: recipe.and_then(Result::err),
    })
}

/// The leaks that a whole image of `job` would have. With `deep`, they are read from its bitcode.
pub(crate) fn scan(
    job_context: JobContext<'_>,
    job: &BuildJob,
    deep: bool,
) -> Result<Vec<Finding>, Stop> {
    let workspace = Workspace::enter(job_context, job, false)?;
    let mut log = JobLog::default();
    let mut compiler = Compiler::prepare(job_context, job, &workspace, None, &mut log)?;
    if !deep && let Some(blindness) = self_test::run(&mut compiler)? {
        return Ok(vec![blindness]);
    }
    let mut leaks = Vec::new();
    native::write(&mut compiler, if deep { Goal::Bitcode } else { Goal::Report }, &mut leaks)?;
    if deep { compiler.read_bitcode() } else { Ok(leaks) }
}
