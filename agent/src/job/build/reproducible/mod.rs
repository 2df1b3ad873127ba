//! Making a build give the same bytes on every machine. `embedded/preload` does that inside Julia.
//! This part fixes what a process finds around it: paths, variables, file times and caches.

mod compare;
pub(super) mod conditions;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use fs_err as fs;
use jlkiln_matrix::Finding;
use jlkiln_matrix::config::{Backend, Reproducible};
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::job::BuildJob;
use jlkiln_matrix::lock::LockedConditions;
use jlkiln_matrix::os::Platform;
use jlkiln_matrix::record::Isolation;
use jlkiln_matrix::reproducible::{Cache, Conditions, Recipe};
use jlkiln_triage::{CauseId, Sign};
use walkdir::WalkDir;

pub(crate) use self::compare::{Comparison, disagreement};
use self::conditions::Given;
use super::compile::Compiler;
use super::workspace::Workspace;
use crate::host::sandbox::{self, ALIAS_ROOT, Sandbox};
use crate::host::tree;
use crate::julia::process::{Failure, Stop};
use crate::julia::toolchain::{self, Toolchain};
use crate::julia::{drivers, pkg};
use crate::{Context, Error, Result};

/// What every cache and image is written under, in the place of the builder's own.
const VARIABLES: [(&str, &str); 7] = [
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
/// 1 January 2000. Julia writes the time of each source file into its cache.
const FILE_TIME: Duration = Duration::from_secs(946_684_800);

const CONDITIONS_FILE: &str = "conditions";

/// Why a build is not reproducible. It completes the sentence "It is not reproducible, because ...".
pub(super) type Reason = String;

/// What a reproducible build has found out so far.
#[derive(Default)]
pub(super) struct Reproduction {
    pub caches: Vec<Cache>,
    pub trace: Option<Archive>,
    pub image_threads: usize,
    /// Those of the process that wrote the image.
    pub conditions: Option<Conditions>,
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

/// Where every reproducible build sees its workspace.
pub(super) fn workspace_alias() -> PathBuf {
    alias("build")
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

/// Whether the build is to fail if it cannot be reproducible.
pub(super) fn is_required(job: &BuildJob) -> bool {
    job.options.reproducible == Reproducible::Required || job.repeats.is_some()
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
    let reason = format!("writing it in that way failed as {}: {message}", found.cause);
    (is_suspect || lacks_program).then_some(reason)
}

/// Shows the build's folders at the same paths on every machine.
pub(super) fn show_folders(
    sandbox: &mut Sandbox,
    workspace: &Workspace,
    julia: &Path,
    drivers: &Path,
) {
    sandbox.show_as(workspace.path(), &workspace_alias(), true);
    sandbox.show_as(julia, &julia_alias(), false);
    sandbox.show_as(drivers, &alias("drivers"), false);
}

pub(super) fn settle_times(folder: &Path) -> Result<()> {
    Ok(tree::set_times(folder, SystemTime::UNIX_EPOCH + FILE_TIME)?)
}

impl Compiler<'_> {
    /// Whether all that the build has made so far can be made again to the byte.
    pub(super) fn is_repeatable(&self) -> bool {
        self.reproduction.as_ref().is_some_and(|reproduction| reproduction.doubt.is_none())
    }

    /// Goes on as an ordinary build, unless the job must be reproducible.
    pub(super) fn give_up_repeating(&mut self, reason: Reason) -> Result<(), Stop> {
        if is_required(self.job) {
            return Err(Stop::Failed(vec![refusal(&reason)].into()));
        }
        if self.is_repeatable() {
            self.log.line(&format!("The image will not be reproducible, because {reason}."));
            self.reproduction.get_or_insert_default().doubt = Some(reason);
        }
        Ok(())
    }

    /// The sandbox for a process that writes caches or the image. It starts with the `conditions`.
    pub(super) fn writer_sandbox(&self, conditions: &str) -> Result<Sandbox> {
        let mut sandbox = self.sandbox.clone();
        if !self.is_repeatable() {
            return Ok(sandbox);
        }
        let library = self.file("preload.so");
        fs::write(&library, drivers::PRELOAD)?;
        fs::write(self.file(CONDITIONS_FILE), conditions)?;
        sandbox.pin();
        sandbox.hide_gpus();
        for (name, value) in VARIABLES {
            sandbox.set(name, value);
        }
        sandbox.set("JULIA_CPU_THREADS", Given::of(self.job).cores.to_string());
        for (name, value) in &self.job.options.env {
            sandbox.set(name, value);
        }
        sandbox.set("LD_PRELOAD", library);
        sandbox.set("JLKILN_SEED", self.job.seed().to_string());
        sandbox.set("JLKILN_CONDITIONS", self.file(CONDITIONS_FILE));
        Ok(sandbox)
    }

    /// For a process that keeps nothing of its time or its random numbers.
    pub(super) fn unrecorded_conditions(&self) -> String {
        let cores = Given::of(self.job).cores;
        conditions::text(&Conditions::on(LockedConditions::FORMAT_1.date, cores, self.job.seed()))
    }

    /// What turns the variables of [`Self::writer_sandbox`] back into those of an ordinary build.
    /// An empty value stands for none.
    pub(super) fn ordinary_variables(
        &self,
        image_threads: usize,
    ) -> BTreeMap<&'static str, String> {
        let changed = VARIABLES.iter().map(|(name, _)| *name);
        let names = changed.chain(["JULIA_CPU_THREADS", "LD_PRELOAD"]);
        let value = |name| self.sandbox.variable(name).unwrap_or_default();
        let mut variables: BTreeMap<_, _> = names.map(|name| (name, value(name))).collect();
        variables.insert("JULIA_IMAGE_THREADS", image_threads.to_string());
        variables
    }

    /// Has `julia` cut what it writes into `shards`, and compile `at_once` of them at a time.
    pub(super) fn set_threads(&self, julia: &mut Command, shards: usize, at_once: usize) {
        if !self.is_repeatable() {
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

    /// Notes how the image was written. `before` is what the image's depot held until then.
    pub(super) fn note_image(
        &mut self,
        before: &BTreeSet<PathBuf>,
        shards: usize,
    ) -> Result<(), Stop> {
        if !self.is_repeatable() {
            return Ok(());
        }
        let after = Self::caches_in(&self.image_depot());
        if let Some(package) = after.difference(before).next().and_then(|it| it.file_name()) {
            let package = package.display();
            return self.give_up_repeating(format!("{package} cannot be precompiled beforehand"));
        }
        match conditions::parse("the image", &fs::read_to_string(self.file(CONDITIONS_FILE))?) {
            Err(reason) => self.give_up_repeating(reason),
            Ok(conditions) => {
                let reproduction = self.reproduction.get_or_insert_default();
                reproduction.image_threads = shards;
                reproduction.conditions = Some(conditions);
                Ok(())
            }
        }
    }

    /// `None` for an ordinary build.
    pub(super) fn recipe(&mut self) -> Option<Result<Recipe, Reason>> {
        let Reproduction { caches, trace, image_threads, conditions, doubt } =
            self.reproduction.take()?;
        let recipe = Recipe {
            seed: self.job.seed(),
            conditions,
            image_threads,
            folder: workspace_alias().to_string_lossy().into(),
            variables: VARIABLES.map(|(name, value)| (name.into(), value.into())).into(),
            trace,
            caches,
        };
        Some(doubt.map_or(Ok(recipe), Err))
    }
}
