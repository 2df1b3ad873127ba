//! What a build's processes find around them: their sandbox, their depots and their variables.
//!
//! A phase asks [`Build`] for a process in some [`Role`]. Only this folder decides how those differ
//! between an ordinary build and a recorded one.

mod conditions;
mod ordinary;
mod process;
pub(crate) mod recipe;
mod reproducible;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Instant;

use fs_err as fs;
use jlkiln_layout::Layout;
use jlkiln_matrix::config::{Backend, CHECK_BOUNDS};
use jlkiln_matrix::record::job::BuildJob;
use jlkiln_runner::host::Host;
use jlkiln_runner::host::sandbox::Sandbox;
use jlkiln_runner::job::{JobContext, JobFiles};
use jlkiln_runner::process::JobLog;
use jlkiln_runner::toolchain::{self, Toolchain};
use jlkiln_runner::{Context, Result, pkg};

use self::ordinary::Ordinary;
pub(crate) use self::process::Process;
use self::reproducible::Recorded;
pub(crate) use self::reproducible::julia_alias;
use crate::plan::{Attempt, Halt, Recording};
use crate::programs;
use crate::protocol::ProgramPath;
use crate::protocol::precompile::IsolatedCaches;
use crate::workspace::{ArtifactUse, Rules, Workspace};

/// What a process is for.
#[derive(Clone, Copy)]
pub(crate) enum Role<'a> {
    /// A linker, or a Julia that loads no package.
    Tool,
    /// It runs a package's `deps/build.jl`.
    Script,
    /// It makes the caches that the image is written from, each with so many threads.
    Precompile(usize),
    /// It loads the packages, and may run the workload. No image is written from what it makes.
    Run,
    /// It is the image process, but writes no image.
    Scan,
    /// It compiles the kernels, or makes the cache that holds them.
    Kernels(&'a Attempt),
    Writer(&'a Attempt),
    /// It starts the writer.
    PackageCompiler(&'a Attempt),
}

/// The part of an environment that differs between an ordinary build and a reproducible one.
trait Mode: Sync {
    fn workspace_rules(&self, job: &BuildJob) -> Rules;

    /// Lets every process reach the workspace, its Julia and jlkiln's programs.
    fn show(&self, sandbox: &mut Sandbox, workspace: &Workspace, read: [&Path; 2]) -> Result<()>;

    /// The depots in which a process finds caches. It writes new ones to the first.
    fn cache_depots(&self, workspace: &Workspace, role: Role<'_>) -> Vec<PathBuf>;

    fn adjust(&self, process: &mut Process<'_>, role: Role<'_>) -> Result<()>;

    fn isolation(&self, build: &Build<'_>, threads: usize) -> Option<IsolatedCaches>;
}

/// All that stays the same from a build's first process to its last.
pub(crate) struct Build<'a> {
    pub context: &'a Context,
    pub host: &'a Host,
    pub files: &'a JobFiles<'a>,
    pub log: &'a JobLog,
    pub job: &'a BuildJob,
    pub toolchain: Toolchain,
    pub workspace: Workspace,
    /// The folder of jlkiln's Julia programs.
    pub programs: PathBuf,
    mode: Box<dyn Mode>,
    sandbox: Sandbox,
    /// The time limit counts from the first process, and so leaves out the downloads.
    deadline: OnceLock<Instant>,
}

impl<'a> Build<'a> {
    /// Gets the job's Julia, and a workspace with the job's own files in it.
    pub fn open(
        job_context: JobContext<'a>,
        job: &'a BuildJob,
        attempt: &Attempt,
    ) -> Result<Self, Halt> {
        if attempt.recording != Recording::On {
            return Ok(Self::ordinary(job_context, job)?);
        }
        let toolchain = reproducible::exact_toolchain(job_context.context, job)?;
        let mode = Recorded { first_backend: attempt.backend };
        Ok(Self::new(job_context, job, toolchain, Box::new(mode))?)
    }

    pub fn ordinary(job_context: JobContext<'a>, job: &'a BuildJob) -> Result<Self> {
        let toolchain = toolchain::obtain(job_context.context, &job.julia)?;
        Self::new(job_context, job, toolchain, Box::new(Ordinary))
    }

    fn new(
        job_context: JobContext<'a>,
        job: &'a BuildJob,
        toolchain: Toolchain,
        mode: Box<dyn Mode>,
    ) -> Result<Self> {
        let JobContext { context, host, files, log, .. } = job_context;
        let workspace = Workspace::enter(job_context, job, mode.workspace_rules(job))?;
        let programs = programs::install(context)?;
        let mut sandbox = confine(job_context, job, &workspace)?;
        mode.show(&mut sandbox, &workspace, [&toolchain.prefix, &programs])?;
        let deadline = OnceLock::new();
        Ok(Self {
            context,
            host,
            files,
            log,
            job,
            toolchain,
            workspace,
            programs,
            mode,
            sandbox,
            deadline,
        })
    }

    pub fn phase(&self, name: &str) {
        self.log.phase(self.context, name);
    }

    /// The private memory layouts of this Julia, if jlkiln knows them.
    pub fn layout(&self) -> Option<&'static Layout> {
        Layout::of((1, self.toolchain.series().minor()))
    }

    /// The folder of the project that is built.
    pub fn project_folder(&self) -> PathBuf {
        self.workspace.developed().join(&self.job.origin.project)
    }

    pub fn program_path(&self, path: &Path) -> ProgramPath {
        ProgramPath::new(&self.sandbox.aliases, path)
    }

    pub fn local_path(&self, path: &ProgramPath) -> PathBuf {
        path.on_this_machine(&self.sandbox.aliases)
    }

    /// How each cache must be made apart from the others. With `None`, Julia may make them as it
    /// loads the packages.
    pub fn isolation(&self, threads: usize) -> Option<IsolatedCaches> {
        self.mode.isolation(self, threads)
    }

    /// The process's `JULIA_DEPOT_PATH`.
    pub fn depots(&self, role: Role<'_>) -> Result<Vec<PathBuf>> {
        let mut depots = match role {
            Role::PackageCompiler(_) => vec![pkg::empty_registry(&self.workspace.scratch())?],
            _ => self.mode.cache_depots(&self.workspace, role),
        };
        depots.push(ArtifactUse::of(&self.workspace).depot());
        depots.extend([self.workspace.bundle_depot(), self.toolchain.own_depot()]);
        Ok(depots)
    }

    /// A process that starts in the scratch folder.
    pub fn process(&self, role: Role<'_>, command: Command) -> Result<Process<'_>> {
        let mut process = Process::new(self, command);
        process.sandbox.set("JULIA_DEPOT_PATH", pkg::search_path(&self.depots(role)?));
        if let Some(threads) = role.image_threads() {
            process.sandbox.set("JULIA_IMAGE_THREADS", threads.to_string());
        }
        self.mode.adjust(&mut process, role)?;
        Ok(process)
    }

    /// A Julia whose caches are of the sort that `backend` writes an image from.
    pub fn julia(&self, role: Role<'_>, backend: Backend) -> Result<Process<'_>> {
        let options = &self.job.options;
        let mut julia = self.toolchain.julia();
        if options.checks_bounds() {
            julia.arg(CHECK_BOUNDS);
        }
        match backend {
            Backend::Chained => {
                let packages = self.programs.join("packages");
                let generated = self.workspace.generated_packages();
                let load_path = [self.workspace.project(), "@stdlib".into(), packages, generated];
                julia.arg(format!("-O{}", options.optimize));
                julia.env("JULIA_LOAD_PATH", pkg::search_path(&load_path));
                julia.env("JULIA_CPU_TARGET", &options.cpu_target);
            }
            // Such caches hold no machine code, so device code cannot abort them.
            Backend::Native | Backend::PackageCompiler => _ = julia.arg("--pkgimages=no"),
        }
        self.process(role, julia)
    }
}

impl Role<'_> {
    /// How many threads compile what the process writes.
    fn image_threads(self) -> Option<usize> {
        match self {
            Self::Tool | Self::Script | Self::Run => None,
            Self::Scan | Self::Kernels(_) => Some(1),
            Self::Precompile(threads) => Some(threads),
            Self::Writer(attempt) | Self::PackageCompiler(attempt) => Some(attempt.threads),
        }
    }
}

/// The host, read-only, with the paths of the workspace in its variables.
fn confine(job_context: JobContext<'_>, job: &BuildJob, workspace: &Workspace) -> Result<Sandbox> {
    let mut sandbox = job_context.context.sandbox();
    sandbox.hide_download_credentials(&job_context.context.home);
    if let Some(root) = &job_context.host.root {
        sandbox.close(Some(root))?;
    }
    // An empty one of its own, which a workload can write to.
    sandbox.hide("/tmp");
    let home = workspace.home();
    let temporary = workspace.temporary();
    fs::create_dir_all(&home)?;
    fs::create_dir_all(&temporary)?;
    sandbox.set_home(&home);
    sandbox.set_temporary(&temporary);
    sandbox.set("JULIA_LOAD_PATH", pkg::search_path(&[workspace.project(), "@stdlib".into()]));
    sandbox.set("JULIA_CPU_TARGET", job.options.cpu_baseline());
    sandbox.set("OPENBLAS_NUM_THREADS", "1");
    for (name, value) in &job.options.env {
        sandbox.set(name, value);
    }
    Ok(sandbox)
}
