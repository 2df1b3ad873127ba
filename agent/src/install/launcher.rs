//! The commands on the user's `PATH` that start an installed app.
//!
//! They go through `jlkiln exec`, so that they follow updates and heed revocations.

use std::io::Write;
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::files::{self, RealPath};
use jlkiln_matrix::record::Bundle;
use jlkiln_matrix::text::quoted;
use jlkiln_runner::host::{self, tree};
use jlkiln_runner::{Context, Result};

/// A file without this line is somebody else's.
const MARK: &str = "Written by `jlkiln fetch`. `jlkiln uninstall` removes it.";

fn file(context: &Context, name: &str) -> PathBuf {
    context.home.launchers().join(format!("{name}{}", if cfg!(windows) { ".cmd" } else { "" }))
}

/// The name of the install that `file` starts, if jlkiln wrote it.
fn owner(file: &Path) -> Option<String> {
    let text = files::read_text(file, 1 << 16).ok().filter(|text| text.contains(MARK))?;
    let (_, arguments) = text.rsplit_once(" exec --offline ")?;
    arguments.split(' ').next().map(Into::into)
}

fn belongs_to(file: &Path, app: &str) -> bool {
    owner(file).is_some_and(|owner| owner.eq_ignore_ascii_case(app))
}

fn script(home: &Path, jlkiln: &Path, app: &str, command: &str) -> String {
    let name = if command == app { app.into() } else { format!("{app} --bin {command}") };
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

/// Leaves `bundle` with a launcher for each of its commands, and no other. Returns its own.
pub(super) fn write_all(context: &Context, bundle: &Bundle) -> Result<Option<PathBuf>> {
    let mut written = Vec::new();
    for command in bundle.commands() {
        written.extend(write(context, &bundle.name, command)?);
    }
    remove_all(context, &bundle.name, &written)?;
    Ok(written.into_iter().find(|launcher| *launcher == file(context, &bundle.name)))
}

/// Writes the launcher, unless it would replace or hide another program of that name.
fn write(context: &Context, app: &str, name: &str) -> Result<Option<PathBuf>> {
    let file = file(context, name);
    let existing = file.symlink_metadata().is_ok().then(|| file.clone());
    if let Some(other) = existing.or_else(|| host::program(name)).filter(|it| !belongs_to(it, app))
    {
        let other = other.display();
        context.warn(format_args!("`{name}` gets no launcher, since {other} has that name."));
        return Ok(None);
    }
    let text = script(context.home.path(), &own_program()?, app, name);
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

/// Removes the launchers of `app`, apart from those in `kept`.
pub(super) fn remove_all(context: &Context, app: &str, kept: &[PathBuf]) -> Result<()> {
    for file in tree::entries(&context.home.launchers()) {
        if !kept.contains(&file) && belongs_to(&file, app) {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}
