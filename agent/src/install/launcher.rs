//! The command on the user's `PATH` that starts an installed app.
//!
//! It goes through `jlkiln exec`, so that it follows updates and heeds revocations.

use std::io::Write;
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::files::{self, RealPath};
use jlkiln_matrix::text::quoted;

use crate::{Context, Result, host};

/// A file without this line is somebody else's.
const MARK: &str = "Written by `jlkiln fetch`. `jlkiln uninstall` removes it.";

fn file(context: &Context, name: &str) -> PathBuf {
    context.home.launchers().join(format!("{name}{}", if cfg!(windows) { ".cmd" } else { "" }))
}

fn is_ours(file: &Path) -> bool {
    files::read_text(file, 1 << 16).is_ok_and(|text| text.contains(MARK))
}

fn script(home: &Path, jlkiln: &Path, name: &str) -> String {
    if cfg!(windows) {
        let [home, jlkiln] = [home, jlkiln].map(|it| it.display().to_string().replace('%', "%%"));
        // cmd.exe reads a script in the console's code page, so the usual home goes by its variable.
        let local = std::env::var("LOCALAPPDATA").unwrap_or("%LOCALAPPDATA%".into());
        let [home, jlkiln] = [home, jlkiln].map(|path| path.replace(&local, "%LOCALAPPDATA%"));
        return format!(
            "@rem {MARK}\r\n@setlocal\r\n@set \"JLKILN_HOME={home}\"\r\n\
             @\"{jlkiln}\" exec --offline {name} -- %*\r\n"
        );
    }
    let [home, jlkiln] = [home, jlkiln].map(|path| quoted(&path.to_string_lossy()));
    format!(
        "#!/bin/sh\n# {MARK}\nJLKILN_HOME={home} exec {jlkiln} exec --offline {name} -- \"$@\"\n"
    )
}

/// Writes the launcher, unless it would replace or hide another program of that name.
pub(super) fn write(context: &Context, name: &str) -> Result<Option<PathBuf>> {
    let file = file(context, name);
    let existing = file.symlink_metadata().is_ok().then(|| file.clone());
    if let Some(other) = existing.or_else(|| host::program(name)).filter(|it| !is_ours(it)) {
        let other = other.display();
        context.warn(format_args!("`{name}` gets no launcher, since {other} has that name."));
        return Ok(None);
    }
    let text = script(context.home.path(), &own_program()?, name);
    files::replace_with(&file, |output| {
        #[cfg(unix)]
        output.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        output.write_all(text.as_bytes())
    })?;
    Ok(Some(file))
}

/// A package manager may keep a link on the `PATH`, and move what it leads to at each upgrade.
fn own_program() -> std::io::Result<PathBuf> {
    let own = std::env::current_exe()?;
    let is_own = |found: &PathBuf| found.real_path().is_ok_and(|real| real == own);
    Ok(host::program("jlkiln").filter(is_own).unwrap_or(own))
}

pub(super) fn remove(context: &Context, name: &str) -> Result<()> {
    let file = file(context, name);
    if is_ours(&file) {
        fs::remove_file(file)?;
    }
    Ok(())
}
