//! Making a build give the same bytes on every machine. `embedded/preload` does that inside Julia.
//! This part fixes what a process finds around it: paths, variables, file times and caches.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::record::Isolation;
use jlkiln_matrix::record::job::BuildJob;
use jlkiln_runner::host::sandbox::{self, ALIAS_ROOT, Sandbox};
use jlkiln_runner::toolchain::{self, Toolchain};
use jlkiln_runner::{Context, Error, Result};
use serde_json::json;

use super::conditions::{self, Given};
use super::{Build, Mode, Process, Role};
use crate::plan::{self, Attempt, Halt, NotReproducible, Recording, Setback};
use crate::programs;
use crate::protocol::precompile::IsolatedCaches;
use crate::workspace::{FILE_TIME, Rules, Workspace};

/// What every cache and image is written under, in the place of the builder's own.
pub(super) const VARIABLES: [(&str, &str); 7] = [
    ("PATH", "/usr/local/bin:/usr/bin:/bin"),
    ("LANG", "C.UTF-8"),
    ("TZ", "UTC"),
    // The system's libstdc++ would be taken if it were the newer.
    ("JULIA_PROBE_LIBSTDCXX", "0"),
    // An idle Julia spins until so much time has passed, and none does.
    ("JULIA_THREAD_SLEEP_THRESHOLD", "0"),
    ("CUDA_VISIBLE_DEVICES", ""),
    // CUDA_Driver_jll would probe the driver in two other processes, which end in either order.
    ("JULIA_CUDA_USE_COMPAT", "false"),
];

/// In the scratch folder. The image process has left its conditions there once it has ended.
pub(super) const CONDITIONS_FILE: &str = "conditions";
/// How many parts each package image is cut into.
const PRECOMPILE_SHARDS: usize = 4;

fn alias(name: &str) -> PathBuf {
    Path::new(ALIAS_ROOT).join("jlkiln").join(name)
}

/// Where every reproducible build sees its Julia.
pub(crate) fn julia_alias() -> PathBuf {
    alias("julia")
}

pub(super) fn workspace_alias() -> PathBuf {
    alias("build")
}

/// How many parts the image is cut into. Its bytes depend on that, so the machine has no say.
pub(super) fn image_shards(job: &BuildJob, attempt: &Attempt) -> usize {
    if attempt.backend == Backend::Chained || job.options.trim { 4 } else { 8 }
}

/// The job's Julia with every file as it was pinned, if this machine can build reproducibly with it.
pub(super) fn exact_toolchain(context: &Context, job: &BuildJob) -> Result<Toolchain, Halt> {
    let cannot = |reason| Err(Setback::CannotRecordHere(reason).into());
    if sandbox::isolation() == Isolation::Environment {
        return cannot(NotReproducible::NoSandbox);
    }
    let has_runtime =
        || toolchain::present(context).iter().any(|julia| julia.pin.runtime == job.julia.runtime);
    let toolchain = match toolchain::obtain_exactly(context, &job.julia) {
        Ok(toolchain) => toolchain,
        Err(Error::Infrastructure(fault)) => {
            return cannot(NotReproducible::NoExactJulia(fault.replace('\n', "")));
        }
        Err(Error::Unavailable(fault)) if has_runtime() => {
            return cannot(NotReproducible::NoExactJulia(fault));
        }
        Err(error) => return Err(error.into()),
    };
    if ["/usr", "/usr/local"].map(Path::new).contains(&toolchain.prefix.as_path()) {
        return cannot(NotReproducible::SystemJulia);
    }
    let mut trial = context.sandbox();
    trial.show_as(&toolchain.prefix, &julia_alias(), false);
    trial.show_as(context.home.path(), &alias("home"), false);
    trial.pin();
    if trial.starts(Path::new("/")) { Ok(toolchain) } else { cannot(NotReproducible::NoAliases) }
}

pub(super) struct Recorded {
    pub first_backend: Backend,
}

impl Mode for Recorded {
    fn workspace_rules(&self, job: &BuildJob) -> Rules {
        let options = &job.options;
        let has_real_conditions = conditions::are_real(job);
        let flags = (options.optimize, options.checks_bounds(), self.first_backend);
        Rules {
            alias: Some(workspace_alias()),
            file_time: Some(SystemTime::UNIX_EPOCH + FILE_TIME),
            settings: json!([has_real_conditions, flags, job.julia.libraries.specs]),
            // A seed that came with a job is not secret, so its caches must not reach another build.
            is_exclusive: !has_real_conditions,
            caches_see_all_preferences: true,
        }
    }

    fn show(&self, sandbox: &mut Sandbox, workspace: &Workspace, read: [&Path; 2]) -> Result<()> {
        let [julia, programs] = read;
        sandbox.show_as(workspace.path(), &workspace_alias(), true);
        sandbox.show_as(julia, &julia_alias(), false);
        sandbox.show_as(programs, &alias("programs"), false);

        // A process that has the side depot first must still find what a build script has left.
        let link = workspace.side_depot().join("scratchspaces");
        fs::create_dir_all(workspace.cache_depot().join("scratchspaces"))?;
        fs::create_dir_all(workspace.side_depot())?;
        if !link.is_symlink() {
            files::link(Path::new("../depot/scratchspaces"), &link)?;
        }
        Ok(())
    }

    fn cache_depots(&self, workspace: &Workspace, role: Role<'_>) -> Vec<PathBuf> {
        match role {
            Role::Tool | Role::Script | Role::Precompile(_) => vec![workspace.cache_depot()],
            Role::Run => vec![workspace.side_depot(), workspace.cache_depot()],
            Role::Scan => vec![workspace.side_depot()],
            Role::Kernels(_) | Role::Writer(_) | Role::PackageCompiler(_) => {
                vec![workspace.image_depot()]
            }
        }
    }

    fn adjust(&self, process: &mut Process<'_>, role: Role<'_>) -> Result<()> {
        let job = process.build.job;
        match role {
            // A build script has the build's own depot, where every cache must be a reproducible one.
            Role::Script => _ = process.command.arg("--compiled-modules=existing"),
            Role::Precompile(threads) => {
                files::remove_tree(&process.build.workspace.image_depot())?;
                record(process, "", PRECOMPILE_SHARDS, threads)?;
            }
            Role::Kernels(attempt) if attempt.recording == Recording::On => {
                record(process, &conditions::unrecorded(job), 1, 1)?;
            }
            Role::Writer(attempt) if attempt.recording == Recording::On => {
                let shards = image_shards(job, attempt);
                record(process, &Given::of(job).image, shards, attempt.threads)?;
            }
            Role::Tool | Role::Run | Role::Scan | Role::PackageCompiler(_) => {}
            Role::Kernels(_) | Role::Writer(_) => {}
        }
        Ok(())
    }

    fn isolation(&self, build: &Build<'_>, threads: usize) -> Option<IsolatedCaches> {
        let Build { job, workspace, .. } = build;
        let given = Given::of(job);
        let may_be_ordinary = !plan::requires_recording(&job.options, job.repeats.is_some());
        Some(IsolatedCaches {
            folder: build.program_path(&workspace.units()),
            cache_keys: build.program_path(&workspace.cache_keys()),
            image_depot: build.program_path(&workspace.image_depot()),
            conditions: given.caches,
            other_conditions: given.other_caches,
            ordinary_variables: may_be_ordinary.then(|| ordinary_variables(build, threads)),
        })
    }
}

/// Has `process` start under `conditions`, and record those that it is not given. It cuts what it
/// writes into `shards`, and compiles as many at once as it has `threads`.
fn record(
    process: &mut Process<'_>,
    conditions: &str,
    shards: usize,
    threads: usize,
) -> Result<()> {
    let Build { job, workspace, .. } = process.build;
    let library = workspace.file("preload.so");
    fs::write(&library, programs::PRELOAD)?;
    fs::write(workspace.file(CONDITIONS_FILE), conditions)?;

    let sandbox = &mut process.sandbox;
    sandbox.pin();
    sandbox.hide_gpus();
    for (name, value) in VARIABLES {
        sandbox.set(name, value);
    }
    sandbox.set("JULIA_CPU_THREADS", Given::of(job).cores.to_string());
    for (name, value) in &job.options.env {
        sandbox.set(name, value);
    }
    sandbox.set("LD_PRELOAD", library);
    sandbox.set("JLKILN_SEED", job.seed().to_string());
    sandbox.set("JLKILN_CONDITIONS", workspace.file(CONDITIONS_FILE));
    sandbox.set("JULIA_IMAGE_THREADS", shards.to_string());
    sandbox.set("JLKILN_SHARDS_AT_ONCE", threads.min(shards).to_string());
    Ok(())
}

/// What undoes the variables of [`record`].
fn ordinary_variables(build: &Build<'_>, threads: usize) -> BTreeMap<&'static str, String> {
    let changed = VARIABLES.iter().map(|(name, _)| *name);
    let names = changed.chain(["JULIA_CPU_THREADS", "LD_PRELOAD"]);
    let value = |name| build.sandbox.variable(name).unwrap_or_default();
    let mut variables: BTreeMap<_, _> = names.map(|name| (name, value(name))).collect();
    variables.insert("JULIA_IMAGE_THREADS", threads.to_string());
    variables
}
