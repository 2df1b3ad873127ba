//! A check: install the published bytes somewhere else, run them with nothing else in reach, and
//! watch.

mod cover;
mod decoy;
mod evidence;
mod observe;
mod programs;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use fs_err as fs;
use jlkiln_dist::files::{self, RealPath};
use jlkiln_dist::install;
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::job::CheckJob;
use jlkiln_matrix::record::{Bundle, Isolation};
use jlkiln_supervise::Limits;
use serde_json::json;

use self::cover::Cover;
use self::decoy::Decoy;
use self::evidence::Evidence;
use self::observe::Observer;
use super::{JobContext, RecordDraft};
use crate::host::sandbox::{self, Sandbox};
use crate::host::{self, Host};
use crate::inspect::binary::file_name;
use crate::julia::drivers::{self, Exchange};
use crate::julia::process::{Invocation, Stop};
use crate::julia::{launch, pkg, toolchain};
use crate::{Context, Error, Result};

const MAX_OUTPUT: u64 = 16 << 20;

pub(super) fn run(
    job_context: JobContext<'_>,
    job: &CheckJob,
    draft: &mut RecordDraft,
) -> Result<(), Stop> {
    let JobContext { context, host, files, .. } = job_context;
    if let Some(reason) = host.machine.mismatch(&job.cell) {
        return Err(Error::Infrastructure(format!(
            "{} cannot be checked here: {reason}",
            job.cell
        ))
        .into());
    }
    let scratch = context.home.scratch()?;
    let install = scratch.join("install");
    let own = scratch.join("run");
    draft.log.phase(context, "install");
    files.unpack_image(&job.archive, &install)?;
    for name in ["home", "tmp", "loaded"] {
        fs::create_dir_all(own.join(name))?;
    }
    files.unpack_source(&job.files, &own.join("files"))?;
    let bundle = install::read_bundle(&install)?;

    let mut sandbox = confine(job_context, job, &bundle, &own)?;
    sandbox.read(&install);
    // The apps of version 0.1.0 rely on `exec` for this, and so does any app on Windows.
    if cfg!(unix) && bundle.kind == Kind::App && bundle.jlkiln.is_some() {
        let decoy = Decoy::new(&install, own.join("another-julia"))?;
        sandbox.set("JULIA_BINDIR", decoy.programs());
        sandbox.append("LD_LIBRARY_PATH", &decoy.libraries());
    }
    let julia = match bundle.kind {
        Kind::App => None,
        // At another path than it had in the build, as it will be on a user's machine.
        Kind::Sysimage => Some(sandbox.read_elsewhere(
            &toolchain::obtain(context, &bundle.julia)?.prefix,
            &scratch.join("julia"),
        )),
    };
    let mut command = launch::command(&install, &bundle, julia.as_deref());
    command
        .args(smoke_arguments(context, job, &bundle, &own, &mut sandbox)?)
        .args(&job.options.args);
    let mut observer = Observer::new(&mut command, &own.join("loaded"), job.cell.needs_gpu());

    draft.log.phase(context, "run");
    let cover = match sandbox::isolation() {
        Isolation::Environment => Some(Cover::new(context, &bundle, &install)?),
        Isolation::Unshare | Isolation::Bubblewrap => None,
    };
    let invocation = Invocation {
        command: &command,
        sandbox: &sandbox,
        folder: &own.join("files"),
        limits: &limits(job, host),
    };
    let step = invocation.run(context, &mut draft.log, Some(&mut observer))?;
    let loaded = observer.loaded()?;
    let shipped: Vec<&Path> =
        [install.as_path(), &own].into_iter().chain(julia.as_deref()).collect();
    let evidence = Evidence {
        job,
        bundle: &bundle,
        step: &step,
        observer: &observer,
        libraries: &loaded.libraries,
        host_programs: programs::from_host(&loaded.programs, &shipped),
        had_network: sandbox.has_network(),
        shipped: &shipped,
        written: cover.and_then(|cover| cover.written()),
    };
    draft.observed = Some(evidence.observed(&scratch.join("")));
    draft.add_findings(evidence.findings()?)
}

fn limits(job: &CheckJob, host: &Host) -> Limits {
    let options = &job.options;
    let asked_memory = options.memory_mb.map_or(u64::MAX, |megabytes| megabytes << 20);
    let sandbox_processes = if sandbox::isolation() == Isolation::Bubblewrap { 2 } else { 0 };
    Limits {
        time: Duration::from_secs(options.timeout),
        idle: Some(Duration::from_secs(options.idle_timeout)),
        output_is_progress: true,
        memory: asked_memory.min(host.free_memory() / 10 * 8),
        processes: options.processes + sandbox_processes,
        output: MAX_OUTPUT,
        respawner: Some("julia"),
        backtracer: Some("julia"),
    }
}

/// Only the system, an empty home and the test's own files are in reach.
fn confine(
    job_context: JobContext<'_>,
    job: &CheckJob,
    bundle: &Bundle,
    own: &Path,
) -> Result<Sandbox> {
    let JobContext { context, host, source_folders, .. } = job_context;
    let mut sandbox = context.sandbox();
    sandbox.hide_download_credentials(&context.home);
    sandbox.close(host.root.as_deref())?;
    for folder in
        [context.home.workspaces(), context.home.depot(), bundle.build_root.clone().into()]
    {
        sandbox.hide(folder);
    }
    for folder in source_folders.iter().chain(&pkg::user_depots()) {
        sandbox.hide(folder);
    }
    sandbox.write(own);
    sandbox.set_home(&own.join("home"));
    sandbox.set_temporary(&own.join("tmp"));
    sandbox.set("PATH", sandbox::system_programs());
    sandbox.network = job.options.network;
    if sandbox.network {
        sandbox.inherit(pkg::PROXY_VARIABLES);
    }
    sandbox.gpu = job.cell.needs_gpu();
    if sandbox.gpu {
        sandbox.inherit(&["CUDA_DEVICE_ORDER"]);
        sandbox.set("CUDA_VISIBLE_DEVICES", host.gpu_ids.join(","));
        // The driver's libraries alone, and none of a toolkit that may lie beside them.
        let folder = own.join("driver");
        fs::create_dir_all(&folder)?;
        for library in host::driver_libraries() {
            let real = library.real_path()?;
            let seen =
                sandbox.read_elsewhere(&real, &own.with_file_name("driver").join(file_name(&real)));
            files::link(&seen, &folder.join(file_name(&library)))?;
        }
        sandbox.set("LD_LIBRARY_PATH", folder);
    } else {
        // Windows takes an empty variable for one that is not set.
        sandbox.set("CUDA_VISIBLE_DEVICES", if cfg!(windows) { "-1" } else { "" });
    }
    Ok(sandbox)
}

/// What makes a sysimage's Julia run its smoke test. An app needs nothing but its `args`.
fn smoke_arguments(
    context: &Context,
    job: &CheckJob,
    bundle: &Bundle,
    own: &Path,
    sandbox: &mut Sandbox,
) -> Result<Vec<OsString>> {
    if bundle.kind == Kind::App {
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
        let exchange =
            Exchange::new(own, &json!({ "packages": bundle.roots, "gpu": job.cell.needs_gpu() }))?;
        arguments.extend([drivers.join("smoke.jl").into(), exchange.request.into()]);
    }
    Ok(arguments)
}
