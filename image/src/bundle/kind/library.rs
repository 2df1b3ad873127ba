//! A shared library: a small one that exports the project's functions, and starts Julia when the
//! first is called. `embedded/library` has its code.

use std::fmt::Write;
use std::path::PathBuf;

use fs_err as fs;
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_matrix::record::job::BuildJob;
use jlkiln_runner::host::PLATFORM;
use jlkiln_runner::launch;
use jlkiln_runner::process::Stop;
use jlkiln_triage::CauseId;

use crate::environment::{Build, Process};
use crate::protocol::image::{Function, Interface};
use crate::{linker, programs};

/// As many as `embedded/library` has slots for.
const MAX_FUNCTIONS: usize = 4096;

pub(super) fn add_files(
    listing: &mut Listing,
    build: &Build<'_>,
    interface: &Interface,
) -> Result<(), Stop> {
    let job = build.job;
    let name = &job.target.artifact;
    let count = interface.functions.len();
    if count > MAX_FUNCTIONS {
        let message = format!("It exports {count} functions, and the limit is {MAX_FUNCTIONS}.");
        return Err(Stop::failed(CauseId::NoEntryPoint.finding().saying(message)));
    }
    fs::write(build.workspace.file("library.o"), programs::LIBRARY)?;
    fs::write(build.workspace.file("settings"), settings(job, interface))?;
    let library = link_library(build, interface)?;
    let caller = link_caller(build)?;
    listing.extend([
        (launch::library_path(name), Content::File(library)),
        (launch::launcher_path(name, PLATFORM), Content::File(caller)),
        (format!("include/{name}.h"), Content::Bytes(header(name, interface).into())),
        (format!("lib/pkgconfig/{name}.pc"), Content::Bytes(pkg_config(job).into())),
    ]);
    Ok(())
}

fn identifier(name: &str) -> String {
    name.replace(['-', '.'], "_")
}

fn start_function(name: &str) -> String {
    format!("jlkiln_start_{}", identifier(name))
}

/// The C strings that `embedded/library/src/settings.rs` reads.
fn settings(job: &BuildJob, interface: &Interface) -> String {
    let mut settings = format!("{}\0", start_function(&job.target.artifact));
    for flag in &job.options.julia_flags {
        let _ = write!(settings, "{flag}\0");
    }
    settings.push('\0');
    for Function { name, signature, .. } in &interface.functions {
        let _ = write!(settings, "{name}\0{signature}\0");
    }
    settings.push('\0');
    settings
}

/// Links the embedded object and the settings. Its run path is searched before `LD_LIBRARY_PATH`.
fn with_settings<'a>(
    build: &'a Build<'_>,
    output: &str,
    run_path: &str,
) -> Result<Process<'a>, Stop> {
    let mut lld = linker::lld(build)?;
    lld.command.args(["-o", output, "--gc-sections", "--disable-new-dtags", "-rpath", run_path]);
    // The settings' symbols are named after their path, so that is relative.
    lld.command.args(["library.o", "--format=binary", "settings", "--format=elf"]);
    Ok(lld)
}

fn link_library(build: &Build<'_>, interface: &Interface) -> Result<PathBuf, Stop> {
    let name = &build.job.target.artifact;
    let mut aliases = vec![(start_function(name), "jlkiln_start".to_owned())];
    for (slot, function) in interface.functions.iter().enumerate() {
        aliases.push((function.name.clone(), format!("jlkiln_slot_{slot}")));
    }
    let mut script = String::new();
    let mut exported = String::new();
    for (name, target) in &aliases {
        let _ = writeln!(script, "\"{name}\" = {target};");
        let _ = write!(exported, "\"{name}\"; ");
    }
    let _ = writeln!(script, "VERSION {{ {{ global: {exported}local: *; }}; }}");
    fs::write(build.workspace.file("exports.ld"), script)?;

    let file = format!("lib{name}.so");
    let mut lld = with_settings(build, &file, "$ORIGIN")?;
    // Julia cannot be unloaded.
    lld.command.args(["-shared", "-soname", &file, "-z", "nodelete", "exports.ld", "-ljulia"]);
    linker::run(&lld)?;
    Ok(build.workspace.file(&file))
}

/// A program that is not Julia, and calls the library. It gets libc by way of that.
fn link_caller(build: &Build<'_>) -> Result<PathBuf, Stop> {
    let mut lld = with_settings(build, "caller", "$ORIGIN/../lib")?;
    lld.command.args([
        "-pie",
        "-e",
        "jlkiln_caller",
        "--dynamic-linker=/lib64/ld-linux-x86-64.so.2",
    ]);
    lld.command.arg("--unresolved-symbols=ignore-all");
    lld.command.arg(format!("lib{}.so", build.job.target.artifact));
    linker::run(&lld)?;
    Ok(build.workspace.file("caller"))
}

fn header(name: &str, interface: &Interface) -> String {
    let types = interface.types.iter().map(|definition| format!("{definition}\n\n"));
    let functions = interface.functions.iter().map(|it| format!("{};\n", it.declaration));
    let declarations: String = types.chain(functions).collect();
    format!(
        include_str!("header.h"),
        guard = format_args!("JLKILN_{}_H", identifier(name).to_uppercase()),
        start = start_function(name),
        declarations = declarations,
    )
}

fn pkg_config(job: &BuildJob) -> String {
    format!(
        include_str!("library.pc"),
        name = job.target.artifact,
        version = job.project_version().map_or("0".into(), ToString::to_string),
        project = job.origin.project,
    )
}
