//! Starting an installed image. A check and `exec` build their command here.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use jlkiln_dist::files::FileLock;
use jlkiln_dist::install::{Receipt, Shelf};
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::record::Bundle;

use crate::{Context, Result, stale, toolchain};

/// `julia` is the prefix of a sysimage's own Julia. An app carries its own.
pub(crate) fn command(install: &Path, bundle: &Bundle, julia: Option<&Path>) -> Command {
    let Some(prefix) = julia else { return Command::new(install.join("bin").join(&bundle.name)) };
    let mut command = Command::new(prefix.join("bin/julia"));
    command.arg("--sysimage").arg(install.join(Bundle::IMAGE));
    command
}

/// A command that is ready to replace this process.
pub struct Launch {
    pub command: Command,
    /// The program inherits it, which keeps a later `fetch` from removing its files.
    _in_use: FileLock,
}

/// Prepares to start the install of `receipt`, with no other Julia than its own.
pub fn prepare(context: &Context, receipt: &Receipt, arguments: &[OsString], allow_stale: bool) -> Result<Launch> {
    let shelf = Shelf::new(&context.home.installs(), &receipt.bundle.name)?;
    let in_use = shelf.hold(receipt.archive)?;
    rustix::io::fcntl_setfd(in_use.file(), rustix::io::FdFlags::empty()).map_err(std::io::Error::from)?;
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
    Ok(Launch { command, _in_use: in_use })
}
