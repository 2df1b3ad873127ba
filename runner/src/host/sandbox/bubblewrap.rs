//! The strongest sandbox: a child sees only what it is shown.

use std::path::Path;
use std::process::Command;

use jlkiln_dist::files::RealPath;

use super::{ALIAS_ROOT, Mount, SYSTEM_FOLDERS, Sandbox, is_system_path};
use crate::host::{self, tree};
use crate::inspect::binary::file_name;

fn program() -> Command {
    Command::new(host::program("bwrap").unwrap_or_else(|| "bwrap".into()))
}

/// It succeeds if bubblewrap works on this machine.
pub(super) fn trial() -> Command {
    let mut command = program();
    command.args(["--ro-bind", "/", "/", "--unshare-pid", "--unshare-net"]);
    command.args(["--proc", "/proc", "--dev", "/dev", "true"]);
    command
}

/// The child's program and arguments go after this.
pub(super) fn command(sandbox: &Sandbox, folder: &Path) -> Command {
    let mut command = program();
    command.args(["--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]);
    let mut covers = sandbox.covers();
    match &sandbox.root {
        Some(root) => {
            show_system(&mut command, root, sandbox.network);
            // Nothing else of the host is there to be covered.
            covers.retain(|path| root == Path::new("/") && is_system_path(path));
        }
        None => _ = command.args(["--ro-bind", "/", "/"]),
    }
    command.args(["--proc", "/proc", "--dev", "/dev"]);
    if !sandbox.aliases.0.is_empty() {
        command.args(["--tmpfs", ALIAS_ROOT]);
        covers.retain(|path| !path.starts_with(ALIAS_ROOT));
    }
    if sandbox.gpu {
        show_gpus(&mut command);
    }

    // Outer paths go first, so that a mount inside a hidden folder shows, and a secret inside a
    // mount does not.
    let mut steps: Vec<(&Path, Option<&Mount>)> = Vec::new();
    steps.extend(sandbox.mounts.iter().map(|mount| (mount.target.as_path(), Some(mount))));
    steps.extend(covers.iter().map(|path| (path.as_path(), None)));
    steps.sort_by_key(|(path, mount)| (*path, mount.is_some()));
    for (path, mount) in steps {
        match mount {
            Some(mount) if mount.writable => command.arg("--bind").arg(&mount.source),
            Some(mount) => command.arg("--ro-bind").arg(&mount.source),
            None if path.is_dir() => command.arg("--tmpfs"),
            None => command.args(["--ro-bind", "/dev/null"]),
        };
        command.arg(path);
    }
    if !sandbox.network {
        command.arg("--unshare-net");
    }
    command.arg("--chdir").arg(folder).arg("--");
    command
}

fn show_system(command: &mut Command, root: &Path, has_network: bool) {
    for name in SYSTEM_FOLDERS {
        let inside = Path::new("/").join(name);
        match root.join(name).read_link() {
            Ok(target) => command.arg("--symlink").arg(target).arg(inside),
            Err(_) => command.arg("--ro-bind-try").arg(root.join(name)).arg(inside),
        };
    }
    command.args(["--ro-bind-try", "/sys", "/sys", "--dir", "/var/tmp"]);
    let resolver = Path::new("/etc/resolv.conf");
    if has_network && let Ok(real) = resolver.real_path() {
        // The host's own file may be a link, which must still lead somewhere.
        let target = if root == Path::new("/") { real.as_path() } else { resolver };
        command.arg("--ro-bind").arg(&real).arg(target);
    }
    command.args(["--tmpfs", "/tmp"]);
}

fn show_gpus(command: &mut Command) {
    for device in tree::entries(Path::new("/dev")) {
        let name = file_name(&device);
        if name.starts_with("nvidia") || name.starts_with("dxg") {
            command.arg("--dev-bind").arg(&device).arg(&device);
        }
    }
}
