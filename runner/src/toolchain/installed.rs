//! The Julias that the user has: juliaup's, and those on `PATH`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fs_err as fs;
use jlkiln_dist::files::RealPath;
use jlkiln_matrix::version::Version;
use serde::Deserialize;

use super::runtime_file;
use crate::host::home::variable_path;

/// The default Julia comes first.
pub(super) fn prefixes() -> Vec<PathBuf> {
    let programs = which::which_all("julia").into_iter().flatten();
    let mut found: Vec<PathBuf> = programs.filter_map(|program| prefix_of(&program)).collect();
    found.extend(juliaup().unwrap_or_default());
    let mut seen = std::collections::BTreeSet::new();
    found.retain(|prefix| seen.insert(prefix.clone()));
    found
}

fn prefix_of(program: &Path) -> Option<PathBuf> {
    let real = program.real_path().ok()?;
    let prefix = real.parent()?.parent()?;
    if runtime_file(prefix).exists() {
        return Some(prefix.into());
    }
    // A version manager's shim has to be asked. juliaup's launcher is not, since it may start a
    // download.
    let mut start = [0; 2];
    fs::File::open(&real).ok()?.read_exact(&mut start).ok()?;
    if &start != b"#!" {
        return None;
    }
    let output = Command::new(program)
        .args(["--startup-file=no", "-e", "print(Sys.BINDIR)"])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    Path::new(std::str::from_utf8(&output.stdout).ok()?).parent()?.real_path().ok()
}

fn juliaup() -> Option<Vec<PathBuf>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct State {
        default: Option<String>,
        installed_versions: BTreeMap<String, Entry>,
        #[serde(default)]
        installed_channels: BTreeMap<String, Entry>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Entry {
        path: Option<PathBuf>,
        version: Option<String>,
        command: Option<PathBuf>,
        target: Option<String>,
    }
    let home = variable_path("JULIAUP_DEPOT_PATH")
        .or_else(|| Some(std::env::home_dir()?.join(".julia")))?
        .join("juliaup");
    let state: State = serde_json::from_slice(&fs::read(home.join("juliaup.json")).ok()?).ok()?;
    let channel = |name: &String| state.installed_channels.get(name);
    let default = std::env::var("JULIAUP_CHANNEL").ok().or(state.default.clone());
    let default = default
        .as_ref()
        .and_then(channel)
        .map(|entry| entry.target.as_ref().and_then(channel).unwrap_or(entry));
    let entries = default
        .into_iter()
        .chain(state.installed_channels.values())
        .chain(state.installed_versions.values());
    let locate = |entry: &Entry| {
        let by_version = || state.installed_versions.get(entry.version.as_ref()?)?.path.as_ref();
        let folder = entry
            .path
            .as_ref()
            .or_else(by_version)
            .and_then(|path| home.join(path).real_path().ok());
        folder.or_else(|| prefix_of(entry.command.as_ref()?))
    };
    Some(entries.filter_map(locate).collect())
}

pub(super) fn version_at(prefix: &Path) -> Option<Version> {
    let header =
        fs::read_to_string(prefix.join("include/julia/julia_version.h")).unwrap_or_default();
    let stated = header.lines().find_map(|line| {
        line.strip_prefix("#define JULIA_VERSION_STRING")?.trim().trim_matches('"').parse().ok()
    });
    stated.or_else(|| {
        runtime_file(prefix).real_path().ok()?.to_str()?.rsplit_once(".so.")?.1.parse().ok()
    })
}
