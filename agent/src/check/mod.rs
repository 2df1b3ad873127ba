//! A check: install the published bytes somewhere else, run them with nothing else in reach, and watch.

mod cover;
mod observe;
mod verdict;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use fs_err as fs;
use jlkiln_dist::files::{self, RealPath};
use jlkiln_dist::install;
use jlkiln_dist::store::layout;
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::job::CheckJob;
use jlkiln_matrix::record::{Bundle, Isolation};
use jlkiln_supervise::Limits;
use serde_json::json;

use self::cover::Cover;
use self::observe::Observer;
use self::verdict::Evidence;
use crate::drivers::{self, Exchange};
use crate::jobs::Yield;
use crate::probe::{self, Host};
use crate::sandbox::{self, Sandbox};
use crate::scan::binary::file_name;
use crate::staging::Staging;
use crate::transcript::{Stop, Transcript};
use crate::{Context, Error, Result, launch, pkg, toolchain};

const MAX_OUTPUT: u64 = 16 << 20;

pub(crate) fn run(
    context: &Context,
    job: &CheckJob,
    staging: &Staging<'_>,
    host: &Host,
    transcript: &mut Transcript,
    result: &mut Yield,
) -> Result<(), Stop> {
    if let Some(reason) = host.machine.mismatch(&job.cell) {
        return Err(Error::Infrastructure(format!("{} cannot be checked here: {reason}", job.cell)).into());
    }
    let scratch = context.home.scratch()?;
    let (install, own) = (scratch.join("install"), scratch.join("run"));
    transcript.phase(context, "install");
    staging.unpack(layout::archive, &job.archive, &install)?;
    for name in ["home", "tmp", "loaded"] {
        fs::create_dir_all(own.join(name))?;
    }
    staging.unpack(layout::source, &job.files, &own.join("files"))?;
    let bundle = install::read_bundle(&install)?;

    let mut sandbox = confine(context, job, host, &bundle, &own)?;
    sandbox.read(&install);
    let julia = match bundle.kind {
        Kind::App => None,
        // At another path than it had in the build, as it will be on a user's machine.
        Kind::Sysimage => {
            Some(sandbox.read_elsewhere(&toolchain::obtain(context, &bundle.julia)?.prefix, &scratch.join("julia")))
        }
    };
    let mut command = launch::command(&install, &bundle, julia.as_deref());
    command.args(smoke_arguments(context, job, &bundle, &own, &mut sandbox)?).args(&job.options.args);
    let mut observer = Observer::new(&mut command, &own.join("loaded"), job.cell.needs_gpu());

    transcript.phase(context, "run");
    let options = &job.options;
    let limits = Limits {
        time: Duration::from_secs(options.timeout),
        idle: Some(Duration::from_secs(options.idle_timeout)),
        output_is_progress: true,
        memory: options.memory_mb.map_or(u64::MAX, |megabytes| megabytes << 20).min(host.free_memory() / 10 * 8),
        // The sandbox has two processes of its own.
        processes: options.processes + if sandbox::isolation() == Isolation::Bubblewrap { 2 } else { 0 },
        output: MAX_OUTPUT,
        respawner: Some("julia"),
        backtracer: Some("julia"),
    };
    let cover =
        (sandbox::isolation() == Isolation::Environment).then(|| Cover::new(context, &bundle, &install)).transpose()?;
    let step = transcript.run(context, sandbox.wrap(&command, &own.join("files")), &limits, Some(&mut observer))?;
    let libraries = observer.libraries()?;
    let shipped: Vec<&Path> = [install.as_path(), &own].into_iter().chain(julia.as_deref()).collect();
    let evidence = Evidence {
        job,
        bundle: &bundle,
        step: &step,
        observer: &observer,
        libraries: &libraries,
        shipped: &shipped,
        written: cover.and_then(|cover| cover.written()),
    };
    result.observed = Some(evidence.observed(&scratch.join("")));
    evidence.judge(&mut result.warnings)
}

/// Only the system, an empty home and the test's own files are in reach.
fn confine(context: &Context, job: &CheckJob, host: &Host, bundle: &Bundle, own: &Path) -> Result<Sandbox> {
    let mut sandbox = Sandbox::open(context);
    sandbox.hide_download_credentials(context);
    sandbox.close(host.root.as_deref())?;
    for folder in [context.home.workspaces(), context.home.depot(), bundle.build_root.clone().into()] {
        sandbox.hide(folder);
    }
    context.source_folders().into_iter().chain(pkg::user_depots()).for_each(|folder| sandbox.hide(folder));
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
        for library in probe::driver_libraries() {
            let (real, link) = (library.real_path()?, folder.join(file_name(&library)));
            let seen = sandbox.read_elsewhere(&real, &own.with_file_name("driver").join(file_name(&real)));
            files::link(&seen, &link)?;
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
    // Julia's own caches never fit another image, and building new ones for `Test` would take minutes.
    let mut arguments: Vec<OsString> =
        (bundle.julia.version.series() >= (1, 11)).then(|| "--compiled-modules=existing".into()).into_iter().collect();
    arguments.push("--".into());
    if let Some(smoke) = &job.options.smoke {
        arguments.push(own.join("files").join(smoke).into());
    } else {
        let drivers = drivers::install(context)?;
        sandbox.read(&drivers);
        let exchange = Exchange::new(own, &json!({ "packages": bundle.roots, "gpu": job.cell.needs_gpu() }))?;
        arguments.extend([drivers.join("smoke.jl").into(), exchange.request.into()]);
    }
    Ok(arguments)
}
