//! Starting an installed image. A check and `exec` build their command here.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use jlkiln_dist::files::FileLock;
use jlkiln_dist::install::{Receipt, Shelf};
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::os::Platform;
use jlkiln_matrix::record::Bundle;

use crate::{Context, Result, stale, toolchain};

/// `julia` is the prefix of a sysimage's own Julia. An app carries its own.
pub(crate) fn command(install: &Path, bundle: &Bundle, julia: Option<&Path>) -> Command {
    let platform = bundle.julia.platform;
    let launcher = install.join(launcher_path(&bundle.name, platform));
    let mut command = Command::new(julia.unwrap_or(install).join(platform.julia_path()));
    match julia {
        Some(_) => command.arg("--sysimage").arg(install.join(platform.image_path())),
        // What the launcher does, without cmd.exe, which cannot pass every argument on.
        None if platform.is_windows() => command.args(app_flags(bundle.trim)).arg("--").arg(launcher),
        None => return Command::new(launcher),
    };
    command
}

/// Where an app keeps the script that starts it.
pub(crate) fn launcher_path(name: &str, platform: Platform) -> String {
    format!("bin/{name}{}", if platform.is_windows() { ".cmd" } else { "" })
}

/// A trimmed image starts the app by itself. A whole one stays an ordinary Julia, so that it can be its own worker.
pub(crate) fn app_flags(trim: bool) -> &'static [&'static str] {
    if trim { &[] } else { &["--startup-file=no", "-e", "exit(JlkilnRuntime.run_app())"] }
}

/// A command that is ready to replace this process.
pub struct Launch {
    command: Command,
    /// Keeps a later `fetch` from removing the program's files.
    in_use: FileLock,
}

impl Launch {
    /// This process becomes the program, so its streams, signals and exit code need no passing on.
    /// It returns only if the program cannot start.
    #[cfg(unix)]
    pub fn replace_this_process(mut self) -> std::io::Error {
        match rustix::io::fcntl_setfd(self.in_use.file(), rustix::io::FdFlags::empty()) {
            Ok(()) => std::os::unix::process::CommandExt::exec(&mut self.command),
            Err(error) => error.into(),
        }
    }

    /// Windows cannot replace a process, so this one waits, and exits with the program's code.
    #[cfg(windows)]
    pub fn replace_this_process(mut self) -> std::io::Error {
        let status = self.command.status();
        drop(self.in_use);
        status.map_or_else(|error| error, |status| std::process::exit(status.code().unwrap_or(1)))
    }
}

/// Prepares to start the install of `receipt`, with no other Julia than its own.
pub fn prepare(context: &Context, receipt: &Receipt, arguments: &[OsString], allow_stale: bool) -> Result<Launch> {
    let shelf = Shelf::new(&context.home.installs(), &receipt.bundle.name)?;
    let in_use = shelf.hold(receipt.archive)?;

    let julia = match (&receipt.julia, receipt.bundle.kind) {
        (_, Kind::App) => None,
        (Some(known), _) if toolchain::stamp(&known.prefix).as_ref() == Some(&known.stamp) => {
            Some(known.prefix.clone())
        }
        _ => Some(toolchain::obtain(context, &receipt.bundle.julia)?.prefix),
    };
    if julia.is_some() && !allow_stale {
        stale::refuse(receipt, arguments)?;
    }
    let mut command = command(&shelf.folder(receipt.archive), &receipt.bundle, julia.as_deref());
    command.args(arguments);
    Ok(Launch { command, in_use })
}
