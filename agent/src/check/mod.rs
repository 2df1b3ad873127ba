//! A check: install the published bytes somewhere else, run them with nothing else in reach, and
//! watch.

mod decoy;
mod evidence;
mod host_programs;
mod observe;
mod setup;
mod trial;
mod without_sandbox;

use std::path::Path;
use std::process::Command;

use fs_err as fs;
use jlkiln_image::programs;
use jlkiln_image::protocol::Exchange;
use jlkiln_image::protocol::check::Smoke;
use jlkiln_matrix::Finding;
use jlkiln_matrix::config::{Artifact, Kind};
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::record::Observed;
use jlkiln_matrix::record::job::CheckJob;
use jlkiln_matrix::series::Series;
use jlkiln_runner::job::JobContext;
use jlkiln_runner::process::{DefaultCauses, Invocation, Stop, split_failure};
use jlkiln_runner::{Error, Result};
use jlkiln_triage::CauseId;

use self::evidence::{DEFAULT_CAUSES, Evidence};
use self::observe::Observer;
use self::setup::{Setup, limits};
use self::trial::Trial;

pub(crate) fn run(
    job_context: JobContext<'_>,
    job: &CheckJob,
    observed: &mut Option<Observed>,
) -> Result<(), Stop> {
    let JobContext { context, host, files, .. } = job_context;
    if let Some(reason) = host.machine.mismatch(&job.cell) {
        let fault = format!("{} cannot be checked here: {reason}", job.cell);
        return Err(Error::Infrastructure(fault).into());
    }
    job_context.log.phase(context, "install");
    jlkiln_image::workspace::trim_caches(context);
    let mut setup = Setup::new(job_context, |folder| files.unpack_image(&job.archive, folder))?;
    files.unpack_source(&job.files, &setup.own.join("files"))?;
    if job.options.network {
        setup.allow_network();
    }
    if job.cell.needs_gpu() {
        setup.sandbox.show_gpus(host, &setup.own)?;
    }
    let programs = programs::install(context)?;
    if !setup.bundle.kind.carries_julia() {
        setup.sandbox.read(&programs);
    }

    job_context.log.phase(context, "run");
    for trial in trial::all(job, &setup.bundle).map_err(Stop::Failed)? {
        let mut command = setup.command(trial.executable);
        if !setup.bundle.kind.carries_julia() {
            add_smoke_test(&mut command, job, &trial, &setup, &programs)?;
        }
        command.args(trial.args);
        let mut findings =
            match split_failure(run_trial(job_context, job, &setup, &trial, command, observed))? {
                Ok(findings) => findings,
                Err(failure) if trial.excuses(&failure) => Vec::new(),
                Err(mut failure) => {
                    trial.name_in(&mut failure.findings);
                    return Err(Stop::Failed(failure));
                }
            };
        trial.name_in(&mut findings);
        findings.extend(trial.warning());
        job_context.log.add_findings(findings)?;
    }
    Ok(())
}

/// Fails if the program does. Otherwise it returns what else is wrong, or worth a warning.
fn run_trial(
    job_context: JobContext<'_>,
    job: &CheckJob,
    setup: &Setup,
    trial: &Trial<'_>,
    mut command: Command,
    observed: &mut Option<Observed>,
) -> Result<Vec<Finding>, Stop> {
    let JobContext { context, host, .. } = job_context;
    let Setup { install, own, julia, bundle, sandbox, scratch } = setup;
    // The image then collects garbage once its packages have started, and again before it ends.
    command.env("JLKILN_CHECK", "1");
    let mut observer = Observer::new(&mut command, own, job.cell.needs_gpu())?;
    let cover = setup.cover(context)?;
    let invocation = Invocation {
        command: &command,
        sandbox,
        folder: &own.join("files"),
        limits: &trial.limits(limits(&job.options, host)),
    };
    let process = invocation.run(context, job_context.log, Some(&mut observer))?;
    let loaded = observer.loaded()?;
    let shipped: Vec<&Path> =
        [install.as_path(), own].into_iter().chain(julia.as_deref()).collect();
    let evidence = Evidence {
        job,
        trial,
        bundle,
        process: &process,
        observer: &observer,
        libraries: &loaded.libraries,
        host_programs: host_programs::from_host(&loaded.programs, &shipped),
        had_network: sandbox.has_network(),
        shipped: &shipped,
        written: cover.and_then(|cover| cover.written()),
    };
    let seen = evidence.observed(&scratch.join(""), install);
    match observed {
        None => *observed = Some(seen),
        Some(Observed { libraries, .. }) => {
            libraries.extend(seen.libraries);
            libraries.sort();
            libraries.dedup();
        }
    }
    evidence.findings()
}

/// Starts the image that a build has just packed, as far as the end of each package's `__init__`.
///
/// It fails only where a check would, so it has the network, and what is only logged does not count.
pub(crate) fn start_only(job_context: JobContext<'_>, archive: &Archive) -> Result<(), Stop> {
    let JobContext { context, host, files, log, .. } = job_context;
    log.phase(context, "start");
    let mut setup = Setup::new(job_context, |folder| files.unpack_image(archive, folder))?;
    setup.allow_network();
    let mut command = setup.command(&setup.bundle.name);
    match setup.bundle.kind {
        Kind::App => command.env("JLKILN_START_ONLY", "1"),
        Kind::Library => &mut command,
        Kind::Sysimage => command.args(["--eval", "nothing"]),
    };
    let folder = setup.own.join("files");
    fs::create_dir_all(&folder)?;
    let _cover = setup.cover(context)?;
    let limits = limits(&Artifact::default().check_options(), host);
    let invocation =
        Invocation { command: &command, sandbox: &setup.sandbox, folder: &folder, limits: &limits };
    let process = invocation.run(context, log, None)?;
    process.require_success(DefaultCauses { exit: CauseId::InitFailure, ..DEFAULT_CAUSES })
}

/// Has a sysimage's `julia` run its smoke test.
fn add_smoke_test(
    julia: &mut Command,
    job: &CheckJob,
    trial: &Trial<'_>,
    setup: &Setup,
    programs: &Path,
) -> Result<()> {
    let Setup { bundle, own, .. } = setup;
    if Series::of(&bundle.julia.version).can_keep_to_existing_caches {
        // Julia's own caches never fit another image, and new ones for `Test` would take minutes.
        julia.arg("--compiled-modules=existing");
    }
    if job.options.loads_project {
        // The paths in its `[sources]` lead nowhere here, so the image would call itself stale.
        julia.env("JULIA_PROJECT", own.join("files")).env("JLKILN_STALE", "allow");
    }
    julia.arg("--");
    if let Some(smoke) = &job.options.smoke {
        julia.arg(own.join("files").join(smoke));
        return Ok(());
    }
    let gpu = job.cell.needs_gpu();
    let workload = trial.workload.map(|script| own.join("files").join(script));
    Exchange::new(own, &Smoke { packages: &bundle.roots, workload, gpu })?.add_to(julia, programs);
    Ok(())
}
