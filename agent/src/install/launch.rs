//! Starting an installed image, for `exec`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use jlkiln_dist::client::install::{Hold, Installs, Receipt};
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::record::Bundle;
use jlkiln_matrix::text::spelling;
use jlkiln_runner::{Context, Error, Result, launch, toolchain};

use super::recording::Recording;
use super::staleness;

pub struct LaunchRequest<'a> {
    pub executable: &'a str,
    pub arguments: &'a [OsString],
    pub allow_stale: bool,
    /// The file that gets the statements of what the run compiles.
    pub record: Option<&'a Path>,
}

/// A command that is ready to replace this process.
pub struct Launch {
    command: Command,
    /// Keeps a later `fetch` from removing the program's files.
    in_use: Hold,
    recording: Option<Recording>,
}

impl Launch {
    /// Runs the program as a child, which `attend` is told of, and then keeps what it recorded.
    pub fn run(mut self, context: &Context, attend: impl FnOnce(&Child)) -> Result<ExitStatus> {
        let mut child = self.command.spawn()?;
        attend(&child);
        let status = child.wait()?;
        self.recording.map_or(Ok(()), |recording| recording.finish(context))?;
        Ok(status)
    }

    /// This process becomes the program, so its streams, signals and exit code need no passing on.
    /// It returns only if the program cannot start.
    #[cfg(unix)]
    pub fn replace_this_process(mut self) -> std::io::Error {
        match rustix::io::fcntl_setfd(&self.in_use.0, rustix::io::FdFlags::empty()) {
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
pub fn prepare_launch(
    context: &Context,
    receipt: &Receipt,
    request: LaunchRequest<'_>,
) -> Result<Launch> {
    let LaunchRequest { executable, arguments, allow_stale, record } = request;
    refuse_revoked(receipt)?;
    require_executable(&receipt.bundle, executable)?;
    let installs = Installs::new(&context.home.installs(), &receipt.bundle.name)?;
    let folder = installs.folder(receipt.archive);
    let in_use = Hold::on(&folder).map_err(|error| {
        let name = &receipt.bundle.name;
        Error::Infrastructure(format!("cannot start `{name}`: {error}. Run `jlkiln fetch {name}`."))
    })?;

    let julia = own_julia(context, receipt)?;
    let bundle = &receipt.bundle;
    let recording = record.map(|file| Recording::start(context, bundle, file)).transpose()?;
    let mut command = match recording.as_ref().map(Recording::trace) {
        None => launch::command(&folder, bundle, executable, julia.as_deref()),
        Some(trace) => {
            let flags = ["--trace-compile".as_ref(), trace.as_os_str()];
            launch::with_flags(&folder, bundle, executable, julia.as_deref(), &flags)
        }
    };
    match receipt.bundle.kind {
        Kind::Sysimage => {
            staleness::instruct(context, &mut command, receipt, &folder, allow_stale)?
        }
        Kind::App | Kind::Library if allow_stale => {}
        Kind::App | Kind::Library => staleness::warn_in_own_project(context, receipt),
    }
    command.args(arguments);
    // An app of today sees to this itself.
    if receipt.bundle.kind == Kind::Sysimage || receipt.bundle.jlkiln.is_none() {
        avoid_other_julias(&mut command);
    }
    Ok(Launch { command, in_use, recording })
}

fn require_executable(bundle: &Bundle, executable: &str) -> Result<()> {
    if executable == bundle.name || bundle.executables.contains_key(executable) {
        return Ok(());
    }
    let hint = match bundle.commands() {
        commands if commands.len() > 1 => spelling::hint(executable, commands),
        _ => "Leave out `--bin`.".into(),
    };
    Err(Error::Usage(format!("`{}` has no executable `{executable}`. {hint}", bundle.name)))
}

/// The prefix of a sysimage's Julia. One that was removed or replaced is installed again.
pub(super) fn own_julia(context: &Context, receipt: &Receipt) -> Result<Option<PathBuf>> {
    Ok(match (&receipt.julia, receipt.bundle.kind) {
        (_, Kind::App | Kind::Library) => None,
        (Some(known), _) if toolchain::stamp(&known.prefix).as_ref() == Some(&known.stamp) => {
            Some(known.prefix.clone())
        }
        _ => Some(toolchain::obtain_for(context, &receipt.bundle)?.prefix),
    })
}

pub fn refuse_revoked(receipt: &Receipt) -> Result<()> {
    if let Some(reason) = &receipt.revoked {
        return Err(Error::Refused(format!(
            "the installed `{0}` was revoked by its publisher ({reason}). Run `jlkiln fetch {0}` \
             once there is a new one, or add `--earlier` to take the one before.",
            receipt.bundle.name
        )));
    }
    Ok(())
}

/// On a cluster, `module load julia` names a Julia in these variables. It would take the place of
/// the image's own.
fn avoid_other_julias(command: &mut Command) {
    command.env_remove("JULIA_BINDIR");
    let Some(search_path) = std::env::var_os("LD_LIBRARY_PATH") else { return };
    let holds_julia = |folder: &PathBuf| {
        ["libjulia.so", "libjulia-internal.so"].iter().any(|name| folder.join(name).exists())
    };
    let others = std::env::split_paths(&search_path).filter(|folder| !holds_julia(folder));
    command.env("LD_LIBRARY_PATH", std::env::join_paths(others).unwrap_or_default());
}
