//! Keeping some files from a child with Landlock, which needs no privilege and no namespace.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use landlock::{
    AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError,
};

/// A ruleset that allows no file to be read.
fn empty_ruleset() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::ReadFile)?
        // Any ruleset forbids moving files between folders, unless it allows this.
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::Refer)?
        .create()
}

pub fn can_hide_files() -> bool {
    empty_ruleset().is_ok()
}

/// Landlock can only allow. So this allows whatever lies beside the way to a hidden path.
fn ruleset_without(hidden: &[PathBuf]) -> Result<RulesetCreated, RulesetError> {
    let ways: BTreeSet<&Path> = hidden.iter().flat_map(|path| path.ancestors()).collect();
    let mut ruleset = empty_ruleset()?;
    for folder in ways.iter().filter(|way| !hidden.iter().any(|path| way.starts_with(path))) {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            // A link is judged by where it leads.
            if path.is_symlink() || ways.contains(path.as_path()) {
                continue;
            }
            let mut access = BitFlags::from(AccessFs::ReadFile);
            access.set(AccessFs::Refer, path.is_dir());
            if let Ok(opened) = PathFd::new(&path) {
                ruleset = ruleset.add_rule(PathBeneath::new(opened, access))?;
            }
        }
    }
    Ok(ruleset)
}

/// Keeps `command` from reading the files in `hidden`, if this machine [can](can_hide_files).
pub fn hide_files(command: &mut Command, hidden: &[PathBuf]) {
    let mut hidden: Vec<PathBuf> = hidden.iter().filter_map(|it| it.canonicalize().ok()).collect();
    // People switch a credentials file off by naming /dev/null, which must keep working.
    hidden.retain(|path| path.is_dir() || path.is_file());
    if hidden.is_empty() || !can_hide_files() {
        return;
    }
    let mut ruleset = ruleset_without(&hidden).ok();
    let restrict = move || match ruleset.take().map(RulesetCreated::restrict_self) {
        Some(Ok(_)) => Ok(()),
        _ => Err(io::Error::from_raw_os_error(libc::EPERM)),
    };
    // SAFETY: `restrict_self` makes system calls, and allocates nothing.
    unsafe { command.pre_exec(restrict) };
}
