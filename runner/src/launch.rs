//! The command that starts an installed image. A check and `exec` both get theirs here.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use jlkiln_matrix::record::Bundle;
use jlkiln_matrix::system::os::Platform;

/// `julia` is the prefix of a sysimage's own Julia. The other kinds carry their own, and are
/// started by their `executable`.
pub fn command(install: &Path, bundle: &Bundle, executable: &str, julia: Option<&Path>) -> Command {
    let platform = bundle.julia.platform;
    // A launcher on Windows needs cmd.exe, which cannot pass every argument on.
    if julia.is_none() && !platform.is_windows() {
        return Command::new(install.join(launcher_path(executable, platform)));
    }
    with_flags(install, bundle, executable, julia, &[])
}

/// As [`command`], with more `flags` for Julia. For an app, it does what the launcher would.
pub fn with_flags(
    install: &Path,
    bundle: &Bundle,
    executable: &str,
    julia: Option<&Path>,
    flags: &[&OsStr],
) -> Command {
    let platform = bundle.julia.platform;
    let mut command = Command::new(julia.unwrap_or(install).join(platform.julia_path()));
    command.env_remove("JULIA_BINDIR").args(flags);
    if julia.is_some() {
        command.arg("--sysimage").arg(install.join(platform.image_path()));
    } else {
        command.args(julia_flags(bundle, executable));
        let threads = std::env::var("JULIA_NUM_THREADS").unwrap_or_default();
        if !platform.is_windows() && !threads.is_empty() {
            command.arg(format!("--threads={threads}"));
        }
        command.args(entry_arguments(bundle, executable));
        command.arg(install.join(launcher_path(executable, platform)));
    }
    command
}

/// Where a download keeps what starts its executable `name`.
pub fn launcher_path(name: &str, platform: Platform) -> String {
    format!("bin/{name}{}", if platform.is_windows() { ".cmd" } else { "" })
}

pub fn library_path(name: &str) -> String {
    format!("lib/lib{name}.so")
}

/// The flags that the app's author chose.
pub fn julia_flags<'a>(bundle: &'a Bundle, executable: &str) -> &'a [String] {
    bundle.executables.get(executable).map_or(&[], Vec::as_slice)
}

/// What follows those flags, up to the launcher's own path. `image/julia/src/runtime/app.jl` reads it.
pub fn entry_arguments(bundle: &Bundle, executable: &str) -> Vec<String> {
    let mut arguments = Vec::new();
    // A trimmed image starts the app by itself. Any other stays an ordinary Julia, so that it can
    // be its own worker.
    if !bundle.trim {
        // `starting.jl` knows an app by this very command.
        let start = ["--startup-file=no", "-e", "exit(JlkilnRuntime.run_app())"];
        arguments.extend(start.map(String::from));
    }
    arguments.push("--".into());
    if executable != bundle.name {
        arguments.push(format!("--executable={executable}"));
    }
    arguments
}
