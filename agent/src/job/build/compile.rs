//! What every backend works with: the build's Julia in its sandbox, and the process that writes the
//! image.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use fs_err as fs;
use jlkiln_matrix::Finding;
use jlkiln_matrix::advisory::repair_obstacle;
use jlkiln_matrix::config::{Backend, Compile, Kind};
use jlkiln_matrix::job::BuildJob;
use jlkiln_matrix::project::Package;
use jlkiln_supervise::{Ending, Limits};
use jlkiln_triage::CauseId;
use serde_json::json;

use super::dependencies::{self, Dependency};
use super::leaks::Scan;
use super::scripts;
use super::workload::{GpuOutcome, TRACE_FILE};
use super::workspace::Workspace;
use crate::host::sandbox::Sandbox;
use crate::host::{self, Host};
use crate::job::{JobContext, JobFiles};
use crate::julia::drivers::{self, Exchange};
use crate::julia::pkg;
use crate::julia::process::{Fallback, Invocation, JobLog, Step, Stop};
use crate::julia::toolchain::{self, Toolchain};
use crate::{Context, Error, Result};

pub(super) const PRECOMPILE_FALLBACK: Fallback = Fallback {
    exit: CauseId::PackagePrecompileFailure,
    crash: CauseId::RuntimeCrash,
    hang: CauseId::BuildHang,
};

/// The standard libraries that an interactive sysimage holds, with their UUIDs.
const INTERACTIVE: [(&str, &str); 2] = [
    ("REPL", "3fa0cd96-eef1-5676-8a61-b3b8758bbffb"),
    ("Pkg", "44cfe95a-1eb2-52ea-b672-e2afdf69b78f"),
];

/// What the image process is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Goal {
    /// The scan alone.
    Report,
    /// The scan alone, which fails if there are leaks.
    CleanReport,
    /// An image, unless there are leaks.
    Clean,
    Repaired,
    /// The bitcode of an image, leaks and all.
    Bitcode,
}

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
    drivers: PathBuf,
    deadline: Instant,
}

/// A command that runs the image driver, with a backend's part of the request.
pub(super) struct Writer {
    pub command: Command,
    pub packages: Vec<Package>,
    pub chain: Option<serde_json::Value>,
}

/// An image process that has ended.
pub(super) struct Written {
    pub step: Step,
    /// `None` if it ended before it had scanned.
    scan: Option<Scan>,
}

impl<'a> Compiler<'a> {
    /// Gets the job's Julia and packages, and runs their build scripts.
    pub fn prepare(
        job_context: JobContext<'a>,
        job: &'a BuildJob,
        workspace: &'a Workspace,
        log: &'a mut JobLog,
    ) -> Result<Self, Stop> {
        let JobContext { context, host, files, .. } = job_context;
        let toolchain = toolchain::obtain(context, &job.julia)?;
        let dependencies = dependencies::bring(context, job, &toolchain, workspace, log)?;
        let drivers = drivers::install(context)?;
        let mut sandbox = confine(job_context, job, workspace)?;
        sandbox.read(&toolchain.prefix);
        sandbox.read(&drivers);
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
            drivers,
            deadline,
        };
        scripts::run_all(&mut compiler)?;
        Ok(compiler)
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
        let limits = Limits {
            idle: Some(Duration::from_secs(300)),
            // A package that leaves a task open prints that it is waiting, for ever.
            output_is_progress: false,
            memory: self.host.free_memory() / 100 * 97,
            processes: 512,
            respawner: Some("julia"),
            backtracer: Some("julia"),
            ..Limits::generous(self.deadline.saturating_duration_since(Instant::now()))
        };
        let invocation = Invocation { command, sandbox, folder, limits: &limits };
        invocation.run(self.context, self.log, None)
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

    /// Its caches hold no machine code, so device code cannot abort them.
    pub(super) fn julia_without_package_images(&self) -> Command {
        let mut julia = self.toolchain.julia();
        julia.arg("--pkgimages=no");
        julia
    }

    /// Julia's flags for how the image's code is compiled.
    pub(super) fn code_flags(&self) -> Vec<String> {
        let options = &self.job.options;
        let mut flags = vec![format!("-O{}", options.optimize)];
        if options.compile == Compile::All {
            flags.push("--compile=all".into());
        }
        if options.trim {
            let trimming = [
                "--output-incremental=no",
                "--strip-ir",
                "--strip-metadata",
                "--experimental",
                "--trim=safe",
            ];
            flags.extend(trimming.map(String::from));
        }
        flags
    }

    /// Makes `julia` the process that starts from the image `parent`, runs the image driver and
    /// writes the objects.
    pub(super) fn image_writer(&self, mut julia: Command, parent: &Path, goal: Goal) -> Command {
        // More than one Julia thread can hang the image writer.
        julia.args(["--threads=1", "-C", &self.job.options.cpu_target]).args(self.code_flags());
        julia.arg("--sysimage").arg(parent);
        julia
            .arg(if goal == Goal::Bitcode { "--output-unopt-bc" } else { "--output-o" })
            .arg(self.objects());
        julia.arg(self.driver("image.jl"));
        julia
    }

    /// Runs the image process, and once more with one thread if it runs out of memory.
    pub(super) fn write(&mut self, mut writer: Writer, goal: Goal) -> Result<Written> {
        let threads = if goal == Goal::Bitcode { 1 } else { self.image_threads() };
        let written = self.write_with(&mut writer, goal, threads)?;
        let starved =
            matches!(written.step.report.ending, Ending::MemoryLimit | Ending::KilledForMemory);
        if !starved || threads == 1 {
            return Ok(written);
        }
        self.context.warn(format_args!(
            "{threads} image threads ran out of memory. Trying once more with 1."
        ));
        self.write_with(&mut writer, goal, 1)
    }

    fn write_with(&mut self, writer: &mut Writer, goal: Goal, threads: usize) -> Result<Written> {
        let request = json!({
            "root": self.workspace.bundle(),
            "app": self.job.options.kind == Kind::App,
            "packages": writer.packages,
            "chain": writer.chain,
            "trace": Some(self.file(TRACE_FILE)).filter(|trace| trace.exists()),
            "leaks": match goal {
                _ if self.blindness.is_some() => "ignore",
                Goal::Report | Goal::CleanReport => "report",
                Goal::Clean => "fail",
                Goal::Repaired => "repair",
                Goal::Bitcode => "keep",
            },
        });
        let exchange = Exchange::new(&self.workspace.scratch(), &request)?;
        writer
            .command
            .env("JLKILN_REQUEST", &exchange.request)
            .env("JULIA_IMAGE_THREADS", threads.to_string());
        let step = self.run(&writer.command, &self.workspace.scratch())?;
        Ok(Written { step, scan: exchange.reply()? })
    }

    /// The leaks in the bitcode that [`Goal::Bitcode`] wrote.
    pub fn read_bitcode(&mut self) -> Result<Vec<Finding>, Stop> {
        self.phase("read bitcode");
        let exchange =
            Exchange::new(&self.workspace.scratch(), &json!({ "bitcode": self.objects() }))?;
        let mut julia = self.toolchain.julia();
        julia.arg(self.driver("bitcode.jl")).arg(&exchange.request);
        self.run(&julia, &self.workspace.scratch())?.require_success(Fallback::JULIA)?;
        let scan: Scan = exchange
            .reply()?
            .ok_or_else(|| Error::Infrastructure("the bitcode reader gave no reply".into()))?;
        Ok(scan.findings(&self.workspace.bundle()))
    }

    /// Runs `linker`, and then removes the objects, which are as large as the image.
    pub(super) fn link(&mut self, linker: &Command) -> Result<(), Stop> {
        self.phase("link");
        let cause = CauseId::ToolchainLinkFailure;
        let step = self.run(linker, &self.workspace.scratch())?;
        step.require_success(Fallback { exit: cause, crash: cause, hang: CauseId::BuildHang })?;
        Ok(fs::remove_file(self.objects())?)
    }
}

/// The host, read-only, with the workspace to write in.
fn confine(job_context: JobContext<'_>, job: &BuildJob, workspace: &Workspace) -> Result<Sandbox> {
    let mut sandbox = job_context.context.sandbox();
    sandbox.hide_download_credentials(&job_context.context.home);
    if let Some(root) = &job_context.host.root {
        sandbox.close(Some(root))?;
    }
    // An empty one of its own, which a workload can write to.
    sandbox.hide("/tmp");
    sandbox.write(workspace.path());
    let home = workspace.scratch().join("home");
    let temporary = workspace.scratch().join("tmpdir");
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

impl Written {
    /// The scan, if the process reached `goal`. Leaks that do not stop the build go to `findings`.
    pub fn conclude(
        self,
        compiler: &Compiler<'_>,
        goal: Goal,
        findings: &mut Vec<Finding>,
    ) -> Result<Scan, Stop> {
        let bundle = compiler.workspace.bundle();
        let leaks = self.scan.iter().flat_map(|scan| scan.findings(&bundle));
        match goal {
            Goal::Report | Goal::Bitcode => findings.extend(leaks),
            Goal::Repaired => {
                let advice = "Repaired: the method was kept out of the host code.";
                findings.extend(
                    leaks.map(|leak| Finding { advice: advice.into(), ..leak.into_warning() }),
                );
            }
            Goal::Clean | Goal::CleanReport => {
                let advice = repair_obstacle(&compiler.job.options, &compiler.job.julia.version)
                    .unwrap_or_default();
                let unrepaired: Vec<Finding> =
                    leaks.map(|leak| Finding { advice: advice.clone(), ..leak }).collect();
                if !unrepaired.is_empty() {
                    return Err(Stop::Failed(unrepaired.into()));
                }
            }
        }
        self.step.require_success(Fallback::JULIA)?;
        self.scan.ok_or_else(|| {
            let ended_early = CauseId::PackagePrecompileFailure
                .finding()
                .saying("A package ended the process while it was loaded.");
            Stop::Failed(vec![ended_early].into())
        })
    }
}
