//! A check: install the published bytes somewhere else, run them with nothing else in reach, and
//! watch.

mod cover;
mod decoy;
mod evidence;
mod observe;
mod programs;
mod setup;
mod trial;

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use fs_err as fs;
use jlkiln_matrix::Finding;
use jlkiln_matrix::config::{Artifact, Kind};
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::job::CheckJob;
use jlkiln_matrix::record::Observed;
use jlkiln_triage::CauseId;
use serde_json::json;

use self::evidence::{Evidence, FALLBACK};
use self::observe::Observer;
use self::setup::{Setup, limits};
use self::trial::Trial;
use super::{JobContext, RecordDraft, add_findings};
use crate::julia::drivers::{self, Exchange};
use crate::julia::process::{Fallback, Invocation, JobLog, Stop, settle};
use crate::{Context, Error, Result};

pub(super) fn run(
    job_context: JobContext<'_>,
    job: &CheckJob,
    draft: &mut RecordDraft,
) -> Result<(), Stop> {
    let JobContext { context, host, files, .. } = job_context;
    if let Some(reason) = host.machine.mismatch(&job.cell) {
        let fault = format!("{} cannot be checked here: {reason}", job.cell);
        return Err(Error::Infrastructure(fault).into());
    }
    draft.log.phase(context, "install");
    let mut setup = Setup::new(job_context, |folder| files.unpack_image(&job.archive, folder))?;
    files.unpack_source(&job.files, &setup.own.join("files"))?;
    if job.options.network {
        setup.allow_network();
    }
    if job.cell.needs_gpu() {
        setup.sandbox.show_gpus(host, &setup.own)?;
    }
    let smoke = smoke_arguments(context, job, &mut setup)?;

    draft.log.phase(context, "run");
    for trial in trial::all(&job.options, &setup.bundle).map_err(Stop::Failed)? {
        let mut command = setup.command(trial.executable);
        command.args(&smoke).args(trial.args);
        let mut findings =
            match settle(run_trial(job_context, job, &setup, &trial, command, draft))? {
                Ok(findings) => findings,
                Err(failure) if trial.excuses(&failure) => Vec::new(),
                Err(mut failure) => {
                    trial.name_in(&mut failure.findings);
                    return Err(Stop::Failed(failure));
                }
            };
        trial.name_in(&mut findings);
        findings.extend(trial.warning());
        add_findings(&mut draft.warnings, findings)?;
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
    draft: &mut RecordDraft,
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
    let step = invocation.run(context, &mut draft.log, Some(&mut observer))?;
    let loaded = observer.loaded()?;
    let shipped: Vec<&Path> =
        [install.as_path(), own].into_iter().chain(julia.as_deref()).collect();
    let evidence = Evidence {
        job,
        trial,
        bundle,
        step: &step,
        observer: &observer,
        libraries: &loaded.libraries,
        host_programs: programs::from_host(&loaded.programs, &shipped),
        had_network: sandbox.has_network(),
        shipped: &shipped,
        written: cover.and_then(|cover| cover.written()),
    };
    let observed = evidence.observed(&scratch.join(""), install);
    match &mut draft.observed {
        None => draft.observed = Some(observed),
        Some(Observed { libraries, .. }) => {
            libraries.extend(observed.libraries);
            libraries.sort();
            libraries.dedup();
        }
    }
    evidence.findings()
}

/// Starts the image that a build has just packed, as far as the end of each package's `__init__`.
///
/// It fails only where a check would, so it has the network, and what is only logged does not count.
pub(super) fn start_only(
    job_context: JobContext<'_>,
    archive: &Archive,
    log: &mut JobLog,
) -> Result<(), Stop> {
    let JobContext { context, host, files, .. } = job_context;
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
    let step = invocation.run(context, log, None)?;
    step.require_success(Fallback { exit: CauseId::InitFailure, ..FALLBACK })
}

/// What makes a sysimage's Julia run its smoke test. The other kinds need only their `args`.
fn smoke_arguments(context: &Context, job: &CheckJob, setup: &mut Setup) -> Result<Vec<OsString>> {
    let Setup { bundle, own, sandbox, .. } = setup;
    if bundle.kind.carries_julia() {
        return Ok(Vec::new());
    }
    let mut arguments: Vec<OsString> = Vec::new();
    if bundle.julia.version.series() >= (1, 11) {
        // Julia's own caches never fit another image, and new ones for `Test` would take minutes.
        arguments.push("--compiled-modules=existing".into());
    }
    arguments.push("--".into());
    if let Some(smoke) = &job.options.smoke {
        arguments.push(own.join("files").join(smoke).into());
    } else {
        let drivers = drivers::install(context)?;
        sandbox.read(&drivers);
        let workload = job.options.workload_for(&job.cell);
        let request = json!({
            "packages": bundle.roots,
            "workload": workload.map(|script| own.join("files").join(script)),
            "gpu": job.cell.needs_gpu(),
        });
        let exchange = Exchange::new(own, &request)?;
        arguments.extend([drivers.join("smoke.jl").into(), exchange.request.into()]);
    }
    Ok(arguments)
}
