//! A sandbox for a machine without bubblewrap. Known folders are covered, and the rest of the host
//! stays as it is.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{ALIAS_ROOT, Sandbox};
use crate::host;

fn program() -> Command {
    let mut command = Command::new(host::program("unshare").unwrap_or_else(|| "unshare".into()));
    command.arg("--mount");
    #[cfg(unix)]
    if !rustix::process::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command
}

/// It succeeds if this machine allows a mount namespace.
pub(super) fn trial() -> Command {
    let mut command = program();
    command.args(["mount", "-t", "tmpfs", "none", "/tmp"]);
    command
}

/// A new network has its loopback device down, and local workers need that. Only `ip` brings it up.
pub(super) fn loopback_tool() -> Option<PathBuf> {
    host::program("ip")
}

/// The child's program and arguments go after this.
pub(super) fn command(sandbox: &Sandbox, folder: &Path) -> Command {
    let mut command = program();
    let ip = if sandbox.network { None } else { loopback_tool() };
    if ip.is_some() {
        command.arg("--net");
    }
    command.args(["/bin/sh", "-c", include_str!("unshare.sh"), "sh"]);
    if let Some(ip) = ip {
        command.arg("loopback").arg(ip);
    }
    for path in sandbox.covers() {
        let holds_a_mount = sandbox.mounts.iter().any(|mount| mount.source.starts_with(&path));
        if !holds_a_mount {
            command.arg(if path.is_dir() { "cover" } else { "blank" }).arg(path);
        }
    }
    if !sandbox.aliases.0.is_empty() {
        command.args(["cover", ALIAS_ROOT]);
    }
    for mount in &sandbox.mounts {
        if mount.source != mount.target {
            command.arg("take").arg(&mount.source).arg("show").arg(&mount.target);
        }
        if !mount.writable && mount.source.is_dir() {
            command.arg("seal").arg(&mount.target);
        }
    }
    command.arg("enter").arg(folder).arg("--");
    command
}
