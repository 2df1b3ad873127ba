//! The Julia processes of a build: one that precompiles and runs the workload, and one that writes the image.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use fs_err as fs;
use jlkiln_matrix::advisory::repair_obstacle;
use jlkiln_matrix::config::{Backend, Compile, Kind};
use jlkiln_matrix::job::BuildJob;
use jlkiln_matrix::{Finding, Status};
use jlkiln_supervise::{Ending, Limits};
use jlkiln_triage::finding;
use serde_json::json;

use super::leaks::Scan;
use super::link;
use super::workspace::{Dependency, Workspace};
use crate::drivers::{self, Exchange};
use crate::probe::{Host, PLATFORM};
use crate::sandbox::Sandbox;
use crate::toolchain::Toolchain;
use crate::transcript::{Failure, Fallback, Step, Stop, Transcript};
use crate::{Context, Error, Event, Result, pkg, probe};

const IMAGE_FALLBACK: Fallback = Fallback { exit: "unknown", crash: "compiler-crash", hang: "build-hang" };

/// What the image process is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// The scan alone.
    Report,
    /// An image, unless there are leaks.
    Clean,
    Repaired,
    /// The bitcode of an image, leaks and all.
    Bitcode,
}

pub(crate) struct Compiler<'a> {
    context: &'a Context,
    job: &'a BuildJob,
    toolchain: &'a Toolchain,
    workspace: &'a Workspace,
    host: &'a Host,
    transcript: &'a mut Transcript,
    sandbox: Sandbox,
    drivers: PathBuf,
    deadline: Instant,
}

/// Writing Base alone takes some 3 GB, and each thread holds its own share of the code on top.
fn image_threads(host: &Host) -> usize {
    let affordable = (host.free_memory().saturating_sub(3 << 30) / (3 << 29)) as usize;
    let asked = std::env::var("JULIA_IMAGE_THREADS").ok().and_then(|count| count.parse().ok());
    asked.unwrap_or_else(|| probe::cores().min(affordable).min(16)).max(1)
}

impl<'a> Compiler<'a> {
    pub fn new(
        context: &'a Context,
        job: &'a BuildJob,
        toolchain: &'a Toolchain,
        workspace: &'a Workspace,
        host: &'a Host,
        transcript: &'a mut Transcript,
    ) -> Result<Self> {
        let drivers = drivers::install(context)?;
        let mut sandbox = Sandbox::open(context);
        sandbox.hide_download_credentials(context);
        if host.root.is_some() {
            sandbox.close(host.root.as_deref())?;
        }
        // An empty one of its own, which a workload can write to.
        sandbox.hide("/tmp");
        sandbox.read(&toolchain.prefix);
        sandbox.read(&drivers);
        sandbox.write(workspace.path());
        let [home, temporary] = ["home", "tmpdir"].map(|name| workspace.scratch().join(name));
        [&home, &temporary].iter().try_for_each(fs::create_dir_all)?;
        sandbox.set_home(&home);
        sandbox.set_temporary(&temporary);
        sandbox.set("JULIA_DEPOT_PATH", pkg::search_path(&workspace.depots()));
        sandbox.set("JULIA_LOAD_PATH", pkg::search_path(&[workspace.bundle().join("project"), "@stdlib".into()]));
        sandbox.set("JULIA_CPU_TARGET", job.options.cpu_baseline());
        sandbox.set("OPENBLAS_NUM_THREADS", "1");
        job.options.env.iter().for_each(|(name, value)| sandbox.set(name, value));
        let deadline = Instant::now() + Duration::from_secs(job.timeout);
        Ok(Self { context, job, toolchain, workspace, host, transcript, sandbox, drivers, deadline })
    }

    fn run(&mut self, command: &Command, folder: &Path) -> Result<Step> {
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
        self.transcript.run(self.context, self.sandbox.wrap(command, folder), &limits, None)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.workspace.scratch().join(name)
    }

    /// Precompiles under the image's own CPU target, because packages probe the CPU while they do.
    pub fn warm(&mut self, dependencies: &[Dependency]) -> Result<(), Stop> {
        self.transcript.phase(self.context, "precompile");
        let bundle = self.workspace.bundle();
        let project = bundle.join("dev").join(&self.job.origin.project);
        let built_mark = |script: &PathBuf| script.with_file_name(".jlkiln-built");
        let scripts = dependencies.iter().map(|dependency| bundle.join(&dependency.folder).join("deps/build.jl"));
        let scripts: Vec<PathBuf> = scripts.filter(|script| script.exists() && !built_mark(script).exists()).collect();
        let workload =
            self.job.options.workload.as_ref().filter(|_| !self.job.options.trim).map(|file| project.join(file));
        let request = json!({ "packages": self.job.roots, "workload": workload, "build_scripts": scripts });
        let exchange = Exchange::new(&self.workspace.scratch(), &request)?;
        let mut julia = self.toolchain.julia();
        julia
            .args(["--pkgimages=no", "-C", self.job.options.cpu_baseline(), "--trace-compile"])
            .arg(self.file("trace.jl"));
        julia.arg(self.drivers.join("warm.jl")).arg(&exchange.request);
        let step = self.run(&julia, &project)?;
        let exit = if step.phase.is_some() { "workload-failed" } else { "package-precompile-failure" };
        step.require_success(Fallback { exit, crash: "runtime-crash", hang: "build-hang" })?;
        Ok(scripts.iter().try_for_each(|script| fs::write(built_mark(script), ""))?)
    }

    /// Scans, and then writes what `goal` asks for. Leaks that do not stop the build go to `findings`.
    pub fn write(&mut self, goal: Goal, findings: &mut Vec<Finding>) -> Result<Scan, Stop> {
        let mut threads = if goal == Goal::Bitcode { 1 } else { image_threads(self.host) };
        let mut retried = false;
        let (step, scan) = loop {
            let (step, scan) = self.image_process(goal, threads)?;
            let starved = matches!(step.report.ending, Ending::MemoryLimit | Ending::KilledForMemory);
            if !starved || threads == 1 || std::mem::replace(&mut retried, true) {
                break (step, scan);
            }
            self.context
                .emit(Event::Warning(&format!("{threads} image threads ran out of memory. Trying once more with 1.")));
            threads = 1;
        };
        let leaks = scan.findings(&self.workspace.bundle());
        if goal == Goal::Clean && !leaks.is_empty() {
            let advice = repair_obstacle(&self.job.options, &self.job.julia.version).unwrap_or_default();
            let unrepaired: Vec<Finding> =
                leaks.into_iter().map(|leak| Finding { advice: advice.clone(), ..leak }).collect();
            return Err(Stop::Failed(unrepaired.into()));
        }
        let repaired = |leak: Finding| Finding {
            advice: "Repaired: the method was kept out of the host code.".into(),
            ..leak.into_warning()
        };
        findings.extend(leaks.into_iter().map(|leak| if goal == Goal::Repaired { repaired(leak) } else { leak }));
        step.require_success(IMAGE_FALLBACK)?;
        if step.phase.is_none() {
            let ended_early =
                finding("package-precompile-failure").saying("A package ended the process while it was loaded.");
            return Err(Stop::Failed(Failure { status: Status::Fail, findings: vec![ended_early] }));
        }
        Ok(scan)
    }

    fn image_process(&mut self, goal: Goal, threads: usize) -> Result<(Step, Scan)> {
        self.transcript.phase(self.context, "load");
        let options = &self.job.options;
        let request = json!({
            "root": self.workspace.bundle(),
            "app": options.kind == Kind::App,
            "packages": self.job.roots,
            "trace": Some(self.file("trace.jl")).filter(|trace| trace.exists()),
            "leaks": match goal {
                Goal::Report => "report",
                Goal::Clean => "fail",
                Goal::Repaired => "repair",
                Goal::Bitcode => "keep",
            },
        });
        let exchange = Exchange::new(&self.workspace.scratch(), &request)?;
        let mut flags = vec![format!("-O{}", options.optimize)];
        flags.extend((options.compile == Compile::All).then(|| "--compile=all".into()));
        let trimming = ["--output-incremental=no", "--strip-ir", "--strip-metadata", "--experimental", "--trim=safe"];
        flags.extend(trimming.map(String::from).into_iter().filter(|_| options.trim));
        let mut julia = match (options.backend, goal) {
            (Backend::PackageCompiler, Goal::Clean | Goal::Repaired) => self.package_compiler(&flags)?,
            _ => self.writer(&flags, goal),
        };
        julia.env("JLKILN_REQUEST", &exchange.request).env("JULIA_IMAGE_THREADS", threads.to_string());
        Ok((self.run(&julia, &self.workspace.scratch())?, exchange.reply()?.unwrap_or_default()))
    }

    fn writer(&self, flags: &[String], goal: Goal) -> Command {
        let mut julia = self.toolchain.julia();
        // More than one Julia thread can hang the image writer.
        julia.args(["--threads=1", "--pkgimages=no", "-C", &self.job.options.cpu_target]).args(flags);
        julia.arg("--sysimage").arg(self.toolchain.prefix.join(PLATFORM.image_path()));
        julia.arg(if goal == Goal::Bitcode { "--output-unopt-bc" } else { "--output-o" }).arg(self.file("image.a"));
        julia.arg(self.drivers.join("image.jl"));
        julia
    }

    /// A process that starts the same writer, and then links with a C compiler. On Windows it brings its own.
    fn package_compiler(&self, flags: &[String]) -> Result<Command> {
        let (own, depots) = (pkg::empty_registry(&self.workspace.scratch())?, self.workspace.depots());
        let request = json!({
            "project": self.workspace.bundle().join("project"),
            "depot_path": pkg::search_path(&depots),
            "image": self.image(),
            "cpu_target": self.job.options.cpu_target,
            "flags": flags,
        });
        let exchange = Exchange::new(&own, &request)?;
        // It is used once, so precompiling it would cost more than it saves.
        let caches = if self.job.julia.version.series() >= (1, 11) { "existing" } else { "no" };
        let mut julia = self.toolchain.julia();
        julia
            .arg(format!("--compiled-modules={caches}"))
            .arg(self.drivers.join("packagecompiler.jl"))
            .arg(exchange.request);
        let [_, downloads] = depots;
        julia.env("JULIA_DEPOT_PATH", pkg::search_path(&[own, downloads, self.toolchain.prefix.join("share/julia")]));
        julia.env("JULIA_PKG_OFFLINE", "true");
        Ok(julia)
    }

    fn image(&self) -> PathBuf {
        self.file(&format!("sys{}", std::env::consts::DLL_SUFFIX))
    }

    /// The leaks in the bitcode that [`Goal::Bitcode`] wrote.
    pub fn read_bitcode(&mut self) -> Result<Vec<Finding>, Stop> {
        self.transcript.phase(self.context, "read bitcode");
        let exchange = Exchange::new(&self.workspace.scratch(), &json!({ "bitcode": self.file("image.a") }))?;
        let mut julia = self.toolchain.julia();
        julia.arg(self.drivers.join("bitcode.jl")).arg(&exchange.request);
        self.run(&julia, &self.workspace.scratch())?.require_success(IMAGE_FALLBACK)?;
        let scan: Scan =
            exchange.reply()?.ok_or_else(|| Error::Infrastructure("the bitcode reader gave no reply".into()))?;
        Ok(scan.findings(&self.workspace.bundle()))
    }

    /// Links the image unless its backend has, and returns its path.
    pub fn link(&mut self) -> Result<PathBuf, Stop> {
        let image = self.image();
        if self.job.options.backend == Backend::PackageCompiler {
            return Ok(image);
        }
        self.transcript.phase(self.context, "link");
        let step =
            self.run(&link::command(self.toolchain, &self.file("image.a"), &image), &self.workspace.scratch())?;
        step.require_success(Fallback {
            exit: "toolchain-link-failure",
            crash: "toolchain-link-failure",
            hang: "build-hang",
        })?;
        fs::remove_file(self.file("image.a"))?;
        Ok(image)
    }
}
