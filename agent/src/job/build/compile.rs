//! What every backend works with: the build's Julia in its sandbox.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use fs_err as fs;
use jlkiln_matrix::Finding;
use jlkiln_matrix::config::{Backend, CHECK_BOUNDS};
use jlkiln_matrix::job::BuildJob;
use jlkiln_matrix::project::Package;
use jlkiln_supervise::Limits;
use jlkiln_triage::CauseId;

use super::dependencies::{self, Dependency};
use super::reproducible::{self, Reproduction};
use super::scripts;
use super::workload::GpuOutcome;
use super::workspace::Workspace;
use crate::host::sandbox::Sandbox;
use crate::host::{self, Host};
use crate::job::{JobContext, JobFiles};
use crate::julia::drivers::{self, Exchange};
use crate::julia::pkg;
use crate::julia::process::{Fallback, Invocation, JobLog, Step, Stop};
use crate::julia::toolchain::{self, Toolchain};
use crate::{Context, Result};

pub(super) const PRECOMPILE_FALLBACK: Fallback = Fallback {
    exit: CauseId::PackagePrecompileFailure,
    crash: CauseId::RuntimeCrash,
    hang: CauseId::BuildHang,
};

/// For a driver that does so little that compiling it would take longer than running it.
pub(super) const INTERPRET: &str = "--compile=min";

/// The standard libraries that an interactive sysimage holds, with their UUIDs.
const INTERACTIVE: [(&str, &str); 2] = [
    ("REPL", "3fa0cd96-eef1-5676-8a61-b3b8758bbffb"),
    ("Pkg", "44cfe95a-1eb2-52ea-b672-e2afdf69b78f"),
];

pub(super) struct Compiler<'a> {
    pub(super) context: &'a Context,
    pub(super) job: &'a BuildJob,
    pub(super) toolchain: Toolchain,
    pub(super) dependencies: Vec<Dependency>,
    pub(super) workspace: &'a Workspace,
    pub(super) host: &'a Host,
    pub(super) log: &'a mut JobLog,
    pub(super) files: &'a JobFiles<'a>,
    pub(super) gpu: GpuOutcome,
    /// `None` where the scan for leaks works. Otherwise it says what its self-test found.
    pub(super) blindness: Option<Finding>,
    pub(super) sandbox: Sandbox,
    /// `None` for an ordinary build.
    pub(super) reproduction: Option<Reproduction>,
    drivers: PathBuf,
    deadline: Instant,
}

impl<'a> Compiler<'a> {
    /// Gets the job's Julia and packages, and runs their build scripts. With an `exact` Julia, the
    /// build is a reproducible one.
    pub fn prepare(
        job_context: JobContext<'a>,
        job: &'a BuildJob,
        workspace: &'a Workspace,
        exact: Option<Toolchain>,
        log: &'a mut JobLog,
    ) -> Result<Self, Stop> {
        let JobContext { context, host, files, .. } = job_context;
        let reproduction = exact.is_some().then(Reproduction::default);
        let toolchain = exact.map_or_else(|| toolchain::obtain(context, &job.julia), Ok)?;
        let dependencies = dependencies::prepare(context, job, &toolchain, workspace, log)?;
        let drivers = drivers::install(context)?;
        let mut sandbox = confine(job_context, job, workspace)?;
        if reproduction.is_some() {
            reproducible::show_folders(&mut sandbox, workspace, &toolchain.prefix, &drivers);
        } else {
            sandbox.write(workspace.path());
            sandbox.read(&toolchain.prefix);
            sandbox.read(&drivers);
        }
        let deadline = Instant::now() + Duration::from_secs(job.timeout);
        let mut compiler = Self {
            context,
            job,
            toolchain,
            dependencies,
            workspace,
            host,
            log,
            files,
            gpu: GpuOutcome::default(),
            blindness: None,
            sandbox,
            reproduction,
            drivers,
            deadline,
        };
        scripts::run_all(&mut compiler)?;
        if compiler.reproduction.is_some() {
            reproducible::settle_times(&workspace.bundle())?;
            workspace.share_scratch_spaces()?;
        }
        workspace.pin(&workspace.bundle().join("dev"))?;
        Ok(compiler)
    }

    /// Takes from the downloaded packages whatever code has written in them since they were pinned.
    pub(super) fn restore_packages(&mut self) -> Result<(), Stop> {
        let mut is_whole = true;
        for dependency in &self.dependencies {
            is_whole &= dependency.restore(self.workspace)?;
        }
        if !is_whole {
            self.bring_again()?;
            scripts::run_all(self)?;
        }
        Ok(())
    }

    pub(super) fn bring_again(&mut self) -> Result<(), Stop> {
        let Self { context, job, workspace, .. } = *self;
        self.dependencies =
            dependencies::bring(context, job, &self.toolchain, workspace, self.log)?;
        Ok(())
    }

    pub(super) fn phase(&mut self, name: &str) {
        self.log.phase(self.context, name);
    }

    pub(super) fn run(&mut self, command: &Command, folder: &Path) -> Result<Step> {
        self.run_in(&self.sandbox.clone(), command, folder)
    }

    pub(super) fn run_in(
        &mut self,
        sandbox: &Sandbox,
        command: &Command,
        folder: &Path,
    ) -> Result<Step> {
        let time = self.deadline.saturating_duration_since(Instant::now());
        self.supervise(sandbox, command, folder, time)
    }

    /// For a step that the build can do without.
    pub(super) fn run_for(&mut self, time: Duration, command: &Command) -> Result<Step> {
        self.supervise(&self.sandbox.clone(), command, &self.workspace.scratch(), time)
    }

    fn supervise(
        &mut self,
        sandbox: &Sandbox,
        command: &Command,
        folder: &Path,
        time: Duration,
    ) -> Result<Step> {
        let limits = Limits {
            idle: Some(Duration::from_secs(300)),
            // A package that leaves a task open prints that it is waiting, for ever.
            output_is_progress: false,
            memory: self.host.free_memory() / 100 * 97,
            processes: 512,
            respawner: Some("julia"),
            backtracer: Some("julia"),
            ..Limits::generous(time)
        };
        let invocation = Invocation { command, sandbox, folder, limits: &limits };
        invocation.run(self.context, self.log, None)
    }

    pub(super) fn exchange(&self, request: &serde_json::Value) -> Result<Exchange> {
        Exchange::with_aliases(&self.workspace.scratch(), request, &self.sandbox.aliases)
    }

    pub(super) fn driver(&self, name: &str) -> PathBuf {
        self.drivers.join(name)
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.workspace.scratch().join(name)
    }

    /// What the image process writes.
    pub(super) fn objects(&self) -> PathBuf {
        self.file("image.a")
    }

    pub(super) fn image(&self) -> PathBuf {
        self.file(&format!("sys{}", std::env::consts::DLL_SUFFIX))
    }

    /// The bundle's folder, as Julia knows it.
    pub(super) fn build_root(&self) -> PathBuf {
        self.sandbox.aliases.inside(&self.workspace.bundle())
    }

    pub(super) fn project_folder(&self) -> PathBuf {
        self.workspace.bundle().join("dev").join(&self.job.origin.project)
    }

    /// The packages that `backend` loads into the image. The first holds an app's entry point.
    pub(super) fn packages(&self, backend: Backend) -> Vec<Package> {
        let mut packages = self.job.roots.clone();
        if self.job.options.is_interactive(backend) {
            packages.extend(INTERACTIVE.map(|(name, uuid)| Package::stdlib(name, uuid)));
        }
        packages
    }

    /// Writing Base alone takes some 3 GB, and each thread holds its own share of the code on top.
    pub(super) fn image_threads(&self) -> usize {
        let affordable = (self.host.free_memory().saturating_sub(3 << 30) / (3 << 29)) as usize;
        let asked = std::env::var("JULIA_IMAGE_THREADS").ok().and_then(|count| count.parse().ok());
        asked.unwrap_or_else(|| host::cores().min(affordable).min(16)).max(1)
    }

    /// A Julia whose caches fit the image.
    pub(super) fn julia(&self) -> Command {
        let mut julia = self.toolchain.julia();
        if self.job.options.checks_bounds() {
            julia.arg(CHECK_BOUNDS);
        }
        julia
    }

    /// Its caches hold no machine code, so device code cannot abort them.
    pub(super) fn julia_without_package_images(&self) -> Command {
        let mut julia = self.julia();
        julia.arg("--pkgimages=no");
        julia
    }

    /// Writes the object file of `embedded/stub`, and returns its path.
    pub(super) fn write_stub(&self) -> Result<PathBuf> {
        let stub = self.file("stub.o");
        fs::write(&stub, drivers::STUB)?;
        Ok(stub)
    }

    /// Runs `linker`, and then removes the objects, which are as large as the image.
    pub(super) fn link(&mut self, linker: &Command) -> Result<(), Stop> {
        self.phase("link");
        self.run_linker(linker)?;
        Ok(fs::remove_file(self.objects())?)
    }

    pub(super) fn run_linker(&mut self, linker: &Command) -> Result<(), Stop> {
        let cause = CauseId::ToolchainLinkFailure;
        let step = self.run(linker, &self.workspace.scratch())?;
        step.require_success(Fallback { exit: cause, crash: cause, hang: CauseId::BuildHang })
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
    let load_path = [workspace.bundle().join("project"), "@stdlib".into()];
    sandbox.set("JULIA_DEPOT_PATH", pkg::search_path(&workspace.depots()));
    sandbox.set("JULIA_LOAD_PATH", pkg::search_path(&load_path));
    sandbox.set("JULIA_CPU_TARGET", job.options.cpu_baseline());
    sandbox.set("OPENBLAS_NUM_THREADS", "1");
    for (name, value) in &job.options.env {
        sandbox.set(name, value);
    }
    Ok(sandbox)
}
