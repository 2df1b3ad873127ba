//! Which of the programs that a check started were the machine's own, and may be missing on a user's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jlkiln_runner::host::tree;
use jlkiln_runner::inspect::binary::file_name;

/// What every Linux has: a shell, coreutils, and a few more that Debian calls essential.
const EVERYWHERE: &str = "awk base64 basename bash cat chmod cp cut dash date dd df dirname du echo \
    env expr false find grep gzip head id kill ln ls mkdir mkfifo mktemp mv nice nohup nproc od \
    printenv printf pwd readlink realpath rm rmdir sed seq setsid sh sha256sum sleep sort stat \
    stty sync tail tee test timeout touch tr true uname uniq wc whoami xargs yes";

/// What sets up a sandbox.
const SANDBOX: [&str; 5] = ["bwrap", "unshare", "mount", "ip", "setpriv"];

/// The names among `started` that are neither shipped nor on every machine. A program that was found
/// on `PATH` is known by its name alone.
pub(super) fn from_host(started: &BTreeSet<PathBuf>, shipped: &[&Path]) -> BTreeSet<String> {
    let is_usual = |name: &str| EVERYWHERE.split(' ').chain(SANDBOX).any(|usual| usual == name);
    let is_shipped = |program: &Path| {
        if program.is_absolute() {
            // `/proc` leads into the install, for a path that was made from `@__DIR__`.
            return program.starts_with("/proc")
                || shipped.iter().any(|it| program.starts_with(it));
        }
        let mut files = shipped.iter().flat_map(|folder| tree::files_under(folder));
        files.any(|file| Some(file.file_name()) == program.file_name())
    };
    let unusual = started.iter().filter(|program| !is_usual(&file_name(program)));
    unusual.filter(|program| !is_shipped(program)).map(|program| file_name(program)).collect()
}
