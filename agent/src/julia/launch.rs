//! The command that starts an installed image. A check and `exec` both get theirs here.

use std::path::Path;
use std::process::Command;

use jlkiln_matrix::os::Platform;
use jlkiln_matrix::record::Bundle;

/// `julia` is the prefix of a sysimage's own Julia. An app carries its own.
pub(crate) fn command(install: &Path, bundle: &Bundle, julia: Option<&Path>) -> Command {
    let platform = bundle.julia.platform;
    let launcher = install.join(launcher_path(&bundle.name, platform));
    let mut command = Command::new(julia.unwrap_or(install).join(platform.julia_path()));
    command.env_remove("JULIA_BINDIR");
    match julia {
        Some(_) => command.arg("--sysimage").arg(install.join(platform.image_path())),
        // What the launcher does, without cmd.exe, which cannot pass every argument on.
        None if platform.is_windows() => {
            command.args(app_flags(bundle.trim)).arg("--").arg(launcher)
        }
        None => return Command::new(launcher),
    };
    command
}

/// Where an app keeps the script that starts it.
pub(crate) fn launcher_path(name: &str, platform: Platform) -> String {
    format!("bin/{name}{}", if platform.is_windows() { ".cmd" } else { "" })
}

/// A trimmed image starts the app by itself. A whole one stays an ordinary Julia, so that it can be
/// its own worker.
pub(crate) fn app_flags(trim: bool) -> &'static [&'static str] {
    if trim { &[] } else { &["--startup-file=no", "-e", "exit(JlkilnRuntime.run_app())"] }
}
