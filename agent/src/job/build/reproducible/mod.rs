//! Making a build give the same bytes on every machine. `embedded/preload` does that inside Julia.
//! This part fixes what a process finds around it: paths, variables, file times and caches.

mod compare;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use fs_err as fs;
use jlkiln_matrix::Finding;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::job::BuildJob;
use jlkiln_matrix::os::Platform;
use jlkiln_matrix::record::Isolation;
use jlkiln_matrix::reproducible::{Cache, Recipe};
use jlkiln_triage::{CauseId, Sign};
use walkdir::WalkDir;

pub(crate) use self::compare::{Comparison, disagreement};
use super::compile::Compiler;
use super::workspace::Workspace;
use crate::host::sandbox::{self, ALIAS_ROOT, Sandbox};
use crate::host::tree;
use crate::julia::process::Failure;
use crate::julia::toolchain::{self, Toolchain};
use crate::julia::{drivers, pkg};
use crate::{Context, Error, Result};

/// What every cache and image is written under, in the place of the builder's own.
const VARIABLES: [(&str, &str); 8] = [
    ("PATH", "/usr/local/bin:/usr/bin:/bin"),
    ("LANG", "C.UTF-8"),
    ("TZ", "UTC"),
    ("JULIA_CPU_THREADS", "1"),
    // The system's libstdc++ would be taken if it were the newer.
    ("JULIA_PROBE_LIBSTDCXX", "0"),
    // An idle Julia spins until so much time has passed, and none does.
    ("JULIA_THREAD_SLEEP_THRESHOLD", "0"),
    ("CUDA_VISIBLE_DEVICES", ""),
    // CUDA_Driver_jll would probe the driver in two other processes, which end in either order.
    ("JULIA_CUDA_USE_COMPAT", "false"),
];
/// 1 January 2000, where the clock stands too.
const FILE_TIME: Duration = Duration::from_secs(946_684_800);

/// Why a build is not reproducible. It completes the sentence "It is not reproducible, because ...".
pub(super) type Reason = String;

/// What a reproducible build has found out so far.
#[derive(Default)]
pub(super) struct Reproduction {
    pub caches: Vec<Cache>,
    pub trace: Option<Archive>,
    pub image_threads: usize,
    /// Set once something has happened that may go another way next time.
    pub doubt: Option<Reason>,
}

fn alias(name: &str) -> PathBuf {
    Path::new(ALIAS_ROOT).join("jlkiln").join(name)
}

/// Where every reproducible build sees its Julia.
pub(super) fn julia_alias() -> PathBuf {
    alias("julia")
}

/// The Julia for a reproducible build of `job`, or why there can be none on this machine.
pub(super) fn toolchain(context: &Context, job: &BuildJob) -> Result<Result<Toolchain, Reason>> {
    if let Some(reason) = obstacle(job) {
        return Ok(Err(reason));
    }
    let toolchain = match toolchain::obtain_exactly(context, &job.julia) {
        Ok(toolchain) => toolchain,
        Err(Error::Infrastructure(fault)) => return Ok(Err(fault.replace('\n', ""))),
        Err(Error::Unavailable(fault)) if has_runtime(context, job) => return Ok(Err(fault)),
        Err(error) => return Err(error),
    };
    if ["/usr", "/usr/local"].map(Path::new).contains(&toolchain.prefix.as_path()) {
        return Ok(Err("this Julia is the system's own, and uses its libraries".into()));
    }
    let mut trial = context.sandbox();
    trial.show_as(&toolchain.prefix, &julia_alias(), false);
    trial.show_as(context.home.path(), &alias("home"), false);
    trial.pin();
    if !trial.starts(Path::new("/")) {
        return Ok(Err(format!("the sandbox cannot show the build's folders in {ALIAS_ROOT}")));
    }
    Ok(Ok(toolchain))
}

fn has_runtime(context: &Context, job: &BuildJob) -> bool {
    toolchain::present(context).iter().any(|it| it.pin.runtime == job.julia.runtime)
}

fn obstacle(job: &BuildJob) -> Option<Reason> {
    let julia = &job.julia;
    Some(if julia.platform != Platform::LinuxX64 {
        "only images for x86-64 Linux can be".into()
    } else if julia.version.series() != (1, 12) {
        format!("only the images of Julia 1.12 can be, not those of {}", julia.version)
    } else if job.options.backend == Backend::PackageCompiler {
        "PackageCompiler links with the builder's own C compiler".into()
    } else if julia.build.is_some() && julia.libraries.is_empty() {
        "jlkiln.lock does not pin the libraries of conda's Julia. `jlkiln lock` adds them".into()
    } else if sandbox::isolation() == Isolation::Environment {
        "this machine has no sandbox to fix the build's paths with. Install bubblewrap".into()
    } else {
        return None;
    })
}

pub(super) fn refusal(reason: &str) -> Finding {
    let message = format!("The image cannot be reproducible, because {reason}.");
    CauseId::NotReproducible.finding().saying(message)
}

/// Says what went wrong, if an ordinary build might not have met `failure`.
pub(super) fn blame(failure: &Failure) -> Option<Reason> {
    let suspects = [
        CauseId::FrozenClock,
        CauseId::NotReproducible,
        CauseId::CompilerCrash,
        CauseId::RuntimeCrash,
        CauseId::BuildHang,
    ];
    let found = failure.findings.first()?;
    let is_suspect = suspects.iter().any(|cause| cause.is_cause_of(found));
    // The builder's `PATH` was taken away.
    let lacks_program = Sign::ProgramMissing.is_in(found.evidence.as_deref().unwrap_or_default());
    let message = found.message.trim_end_matches('.');
    (is_suspect || lacks_program).then(|| format!("that failed as {}: {message}", found.cause))
}

/// Shows the build's folders at the same paths on every machine.
pub(super) fn show_folders(
    sandbox: &mut Sandbox,
    workspace: &Workspace,
    julia: &Path,
    drivers: &Path,
) {
    // An image's own name for its folder must be shorter than this one. See `runtime.jl`.
    sandbox.show_as(workspace.path(), &alias("build"), true);
    sandbox.show_as(julia, &julia_alias(), false);
    sandbox.show_as(drivers, &alias("drivers"), false);
}

pub(super) fn settle_times(folder: &Path) -> Result<()> {
    Ok(tree::set_times(folder, SystemTime::UNIX_EPOCH + FILE_TIME)?)
}

impl Compiler<'_> {
    /// The sandbox for a process that writes caches or the image.
    pub(super) fn writer_sandbox(&self) -> Result<Sandbox> {
        let mut sandbox = self.sandbox.clone();
        if self.reproduction.is_none() {
            return Ok(sandbox);
        }
        let library = self.file("preload.so");
        fs::write(&library, drivers::PRELOAD)?;
        sandbox.pin();
        sandbox.hide_gpus();
        for (name, value) in VARIABLES {
            sandbox.set(name, value);
        }
        for (name, value) in &self.job.options.env {
            sandbox.set(name, value);
        }
        sandbox.set("LD_PRELOAD", library);
        sandbox.set("JLKILN_SEED", self.job.seed().to_string());
        Ok(sandbox)
    }

    /// Has `julia` cut what it writes into `shards`, and compile `at_once` of them at a time.
    pub(super) fn set_threads(&self, julia: &mut Command, shards: usize, at_once: usize) {
        if self.reproduction.is_none() {
            julia.env("JULIA_IMAGE_THREADS", at_once.to_string());
            return;
        }
        julia.env("JULIA_IMAGE_THREADS", shards.to_string());
        julia.env("JLKILN_SHARDS_AT_ONCE", at_once.min(shards).to_string());
    }

    /// The depot with the caches of the image's packages, and no others.
    pub(super) fn image_depot(&self) -> PathBuf {
        self.file("image-depot")
    }

    /// In a reproducible build, puts `depots` in the place of the one that holds the build's caches.
    pub(super) fn replace_depot(&self, julia: &mut Command, depots: &[PathBuf]) {
        if self.reproduction.is_none() {
            return;
        }
        let [_, downloads] = self.workspace.depots();
        let depots = [depots, &[downloads, self.toolchain.own_depot()]].concat();
        julia.env("JULIA_DEPOT_PATH", pkg::search_path(&depots));
    }

    /// The folders and files of the caches in `depot`.
    pub(super) fn caches_in(depot: &Path) -> BTreeSet<PathBuf> {
        let entries = WalkDir::new(depot.join("compiled")).min_depth(2).into_iter().flatten();
        entries.map(|entry| entry.into_path()).collect()
    }

    /// `before` is what the image's depot held before the image process ran.
    pub(super) fn note_late_caches(&mut self, before: &BTreeSet<PathBuf>) {
        let after = Self::caches_in(&self.image_depot());
        let package = after.difference(before).next().and_then(|folder| folder.file_name());
        if let (Some(reproduction), Some(package)) = (&mut self.reproduction, package) {
            let package = package.display();
            reproduction.doubt = Some(format!("{package} cannot be precompiled beforehand"));
        }
    }

    /// `None` for an ordinary build.
    pub(super) fn recipe(&mut self) -> Option<Result<Recipe, Reason>> {
        let Reproduction { caches, trace, image_threads, doubt } = self.reproduction.take()?;
        let recipe = Recipe {
            seed: self.job.seed(),
            image_threads,
            folder: alias("build").to_string_lossy().into(),
            variables: VARIABLES.map(|(name, value)| (name.into(), value.into())).into(),
            trace,
            caches,
        };
        Some(doubt.map_or(Ok(recipe), Err))
    }
}
