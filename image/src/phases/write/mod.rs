//! The image process, which loads the packages, scans them for leaks and writes the image's objects.

pub(crate) mod leaks;
mod llvm_options;

use std::path::{Path, PathBuf};

use jlkiln_matrix::config::{Backend, CHECK_BOUNDS, Compile};
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_runner::process::{DefaultCauses, Ended, Stop};
use jlkiln_runner::{Error, Result};
use jlkiln_supervise::Ending;
use jlkiln_triage::CauseId;
use toml::Table;

use super::link;
use super::trace::Trace;
use crate::bundle::copies_stock_image;
use crate::environment::{Build, Process, Role};
use crate::plan::{Attempt, Halt, Setback};
use crate::protocol::Exchange;
use crate::protocol::check::ComparedFiles;
use crate::protocol::image::{
    BuildersFolders, Chain, Contents, Leak, LeakPolicy, PackageCompiler, Progress, ReadBitcode,
    WriteImage,
};

/// What goes into an image.
pub(crate) struct Inputs<'a> {
    /// The first package holds an app's entry point.
    pub packages: &'a [Package],
    pub trace: &'a Trace,
    pub leaks: LeakPolicy,
}

pub(crate) struct Written {
    /// An archive of object files, or the linked image if PackageCompiler wrote it.
    pub file: PathBuf,
    pub contents: Contents,
}

/// Writes the objects of an image, in a Julia that starts from the image `parent`.
pub(crate) fn run(
    build: &Build<'_>,
    attempt: &Attempt,
    parent: &Path,
    inputs: &Inputs<'_>,
) -> Result<Written, Halt> {
    let file = build.workspace.file("image.a");
    let mut julia = image_process(build, Role::Writer(attempt), attempt.backend, parent)?;
    julia.command.arg("--output-o").arg(&file);
    let (process, progress) = julia.ask(&request(build, attempt.backend, inputs)?)?;
    Ok(Written { file, contents: conclude(build, inputs, &process, progress)? })
}

/// Has PackageCompiler start the same process, and then link with a C compiler. On Windows it brings
/// its own.
pub(crate) fn with_packagecompiler(
    build: &Build<'_>,
    attempt: &Attempt,
    inputs: &Inputs<'_>,
) -> Result<Written, Halt> {
    let file = link::image_file(build);
    let writer =
        Exchange::new(&build.workspace.scratch(), &request(build, attempt.backend, inputs)?)?;
    let depots = build.depots(Role::Writer(attempt))?;
    let request = PackageCompiler {
        project: build.program_path(&build.workspace.project()),
        image: build.program_path(&file),
        cpu_target: &build.job.options.cpu_target,
        flags: code_flags(build),
        depots: depots.iter().map(|depot| build.program_path(depot)).collect(),
        request: build.program_path(&writer.file),
    };
    let mut julia = build.process(Role::PackageCompiler(attempt), build.toolchain.julia())?;
    // PackageCompiler is used once, so precompiling it would cost more than it saves.
    let caches =
        if build.toolchain.series().can_keep_to_existing_caches { "existing" } else { "no" };
    julia.command.arg(format!("--compiled-modules={caches}")).env("JULIA_PKG_OFFLINE", "true");
    let (process, _) = julia.ask(&request)?;
    Ok(Written { file, contents: conclude(build, inputs, &process, writer.reply()?)? })
}

/// The leaks that a whole image would have. With [`LeakPolicy::Keep`], they are read from its bitcode.
pub(crate) fn scan(build: &Build<'_>, inputs: &Inputs<'_>) -> Result<Vec<Leak>, Stop> {
    let file = build.workspace.file("bitcode.a");
    let is_deep = inputs.leaks == LeakPolicy::Keep;
    let mut julia =
        image_process(build, Role::Scan, Backend::Native, &build.toolchain.stock_image())?;
    julia.command.arg(if is_deep { "--output-unopt-bc" } else { "--output-o" }).arg(&file);
    if is_deep && build.toolchain.series().needs_opaque_pointers {
        julia.command.env(llvm_options::VARIABLE, "-opaque-pointers");
    }
    let (process, progress) = julia.ask(&request(build, Backend::Native, inputs)?)?;
    process.require_success(DefaultCauses::JULIA)?;
    let contents = require_scanned(progress)?;
    if !is_deep {
        return Ok(contents.leaks);
    }

    build.phase("read bitcode");
    let reader = build.process(Role::Tool, build.toolchain.julia())?;
    let (process, leaks) = reader.ask(&ReadBitcode { file: build.program_path(&file) })?;
    process.require_success(DefaultCauses::JULIA)?;
    Ok(leaks.ok_or_else(|| Error::Infrastructure("the bitcode reader gave no reply".into()))?)
}

fn image_process<'a>(
    build: &'a Build<'_>,
    role: Role<'_>,
    backend: Backend,
    parent: &Path,
) -> Result<Process<'a>> {
    let options = &build.job.options;
    let mut julia = build.julia(role, backend)?;
    // More than one Julia thread can hang the image writer.
    julia.command.args(["--threads=1", "-C", &options.cpu_target]).args(code_flags(build));
    julia.command.arg("--sysimage").arg(parent);
    // Julia does not start with an option that its LLVM lacks, so only tested series get any.
    let takes_options =
        build.toolchain.series().is_known() && !options.env.contains_key(llvm_options::VARIABLE);
    if options.optimize == 0 && takes_options {
        julia.command.env(llvm_options::VARIABLE, llvm_options::UNOPTIMISED.join(" "));
    }
    Ok(julia)
}

/// Julia's flags for how the image's code is compiled.
fn code_flags(build: &Build<'_>) -> Vec<String> {
    let options = &build.job.options;
    let mut flags = vec![format!("-O{}", options.optimize)];
    if options.checks_bounds() {
        flags.push(CHECK_BOUNDS.into());
    }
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

fn request<'a>(
    build: &'a Build<'_>,
    backend: Backend,
    inputs: &Inputs<'a>,
) -> Result<WriteImage<'a>> {
    let Build { job, workspace, .. } = build;
    let options = &job.options;
    let chain = Chain { donor_folder: link::DONOR_FOLDER, copy_stock: copies_stock_image(build) };
    let depots = [workspace.cache_depot(), workspace.side_depot(), workspace.image_depot()];
    let builders_folders = BuildersFolders {
        home: build.program_path(&workspace.home()),
        temporary: build.program_path(&workspace.temporary()),
        depots: depots.iter().map(|depot| build.program_path(depot)).collect(),
        units: build.program_path(&workspace.units()),
    };
    Ok(WriteImage {
        root: build.program_path(&workspace.bundle()),
        name: &job.target.artifact,
        kind: options.kind,
        packages: inputs.packages,
        executables: &options.executables,
        julia_flags: &options.julia_flags,
        builders_folders: options.relocate.then_some(builders_folders),
        project_text: users_project(build)?,
        developed: ComparedFiles::of(&job.code),
        has_sources: !options.withhold_sources,
        layout: build.layout(),
        chain: (backend == Backend::Chained).then_some(chain),
        trace: inputs.trace.statements().map(|file| build.program_path(&file)),
        leaks: inputs.leaks,
    })
}

/// The project that an app keeps a user's preferences beside. It names every package, since Julia
/// heeds no other's. A sysimage has none.
fn users_project(build: &Build<'_>) -> Result<String> {
    if !build.job.options.kind.carries_julia() {
        return Ok(String::new());
    }
    let mut project = build.workspace.project_file()?;
    let extras = project.entry("extras").or_insert(Table::new().into());
    if let Some(extras) = extras.as_table_mut() {
        let packages = build.job.packages.iter().filter(|package| !package.is_stdlib());
        extras.extend(packages.map(|package| (package.name.clone(), package.uuid.clone().into())));
    }
    Ok(project.to_string())
}

/// What the image holds, if `process` has written it.
fn conclude(
    build: &Build<'_>,
    inputs: &Inputs<'_>,
    process: &Ended,
    progress: Option<Progress>,
) -> Result<Contents, Halt> {
    if let (LeakPolicy::Fail, Some(Progress::Scanned(contents))) = (inputs.leaks, &progress) {
        leaks::require_none(build, &contents.leaks)?;
    }
    let Some(failure) = process.failure(DefaultCauses::JULIA) else {
        return Ok(require_scanned(progress)?);
    };
    Err(Halt::Setback(Setback::WriterFailed {
        failure,
        evidence: process.excerpt.clone(),
        ran_out_of_memory: matches!(
            process.report.ending,
            Ending::MemoryLimit | Ending::KilledForMemory
        ),
        was_loading: matches!(progress, Some(Progress::Loading)),
    }))
}

fn require_scanned(progress: Option<Progress>) -> Result<Contents, Stop> {
    let Some(Progress::Scanned(contents)) = progress else {
        let message = "A package ended the process while it was loaded.";
        return Err(Stop::failed(CauseId::PackagePrecompileFailure.finding().saying(message)));
    };
    Ok(contents)
}
