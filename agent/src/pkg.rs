//! Running Pkg in a depot of jlkiln's own. The user's depots are read, and never written.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fs_err as fs;
use jlkiln_dist::files::{self, RealPath};
use jlkiln_supervise::Limits;

use crate::drivers::{self, Exchange};
use crate::home::LIST_SEPARATOR;
use crate::sandbox::Sandbox;
use crate::toolchain::Toolchain;
use crate::transcript::{Fallback, Stop, Transcript};
use crate::{Context, Error, Result, tree};

pub(crate) const PROXY_VARIABLES: &[&str] =
    &["http_proxy", "https_proxy", "no_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY"];
const PKG_VARIABLES: &[&str] = &[
    "HOME",
    "USERPROFILE",
    "SSH_AUTH_SOCK",
    "GIT_SSL_CAINFO",
    "GIT_SSH_COMMAND",
    "JULIA_PKG_SERVER",
    "JULIA_PKG_OFFLINE",
    "JULIA_PKG_USE_CLI_GIT",
    "JULIA_PKG_SERVER_REGISTRY_PREFERENCE",
    "JULIA_SSL_CA_ROOTS_PATH",
];
const EMPTY_REGISTRY: &str = "name = \"JlkilnEmpty\"\nuuid = \"6a6c6b69-6c6e-4000-8000-000000000001\"\n\n[packages]\n";

pub(crate) fn user_depots() -> Vec<PathBuf> {
    let default = std::env::home_dir().map(|home| home.join(".julia"));
    let Some(list) = std::env::var_os("JULIA_DEPOT_PATH") else { return default.into_iter().collect() };
    let depots = std::env::split_paths(&list)
        .filter_map(|path| if path.as_os_str().is_empty() { default.clone() } else { Some(path) });
    depots.filter_map(|path| path.real_path().ok()).collect()
}

/// Copies the user's registries and server tokens where they are newer, since Pkg updates both in place.
fn adopt(user: &Path, depot: &Path) -> Result<()> {
    let modified = |path: &Path| {
        let files = [path.join("Registry.toml"), path.join("auth.toml"), path.into()];
        files.iter().find_map(|file| file.metadata().ok()?.modified().ok())
    };
    for folder in ["registries", "servers"] {
        for entry in fs::read_dir(user.join(folder)).into_iter().flatten().flatten() {
            let copy = depot.join(folder).join(entry.file_name());
            if modified(&entry.path()) > modified(&copy) {
                tree::replace(&entry.path(), &copy)?;
            }
        }
    }
    Ok(())
}

/// Julia touches the caches that it loads, so it is shown a depot's downloads alone, through links in `view`.
/// On Windows, which lets few users make links, it gets the depot itself.
fn downloads_of(depot: &Path, view: &Path) -> Result<PathBuf> {
    if cfg!(windows) {
        return Ok(depot.into());
    }
    files::remove_tree(view)?;
    fs::create_dir_all(view)?;
    ["packages", "artifacts"].iter().try_for_each(|name| files::link(&depot.join(name), &view.join(name)))?;
    Ok(view.into())
}

/// A depot under `scratch` with one empty registry, which stops Pkg from downloading one unasked.
pub(crate) fn empty_registry(scratch: &Path) -> Result<PathBuf> {
    let depot = scratch.join("empty-registry");
    files::replace(&depot.join("registries/JlkilnEmpty/Registry.toml"), EMPTY_REGISTRY.as_bytes())?;
    Ok(depot)
}

/// Runs `driver` with the environment in `project` active. It may write there and in `scratch`.
pub(crate) fn run(
    context: &Context,
    toolchain: &Toolchain,
    transcript: &mut Transcript,
    (driver, exchange): (&str, &Exchange),
    project: &Path,
    scratch: &Path,
) -> Result<(), Stop> {
    let depot = context.home.depot();
    let _lock = context.lock(&depot.with_extension("lock"), "the package downloads")?;
    fs::create_dir_all(&depot)?;
    let mut depots = vec![depot.clone(), empty_registry(scratch)?];
    for (number, user) in user_depots().iter().enumerate() {
        adopt(user, &depot)?;
        depots.push(downloads_of(user, &scratch.join(format!("user-depot-{number}")))?);
    }
    depots.push(toolchain.own_depot());
    let mut sandbox = Sandbox::open(context);
    sandbox.inherit(&[PROXY_VARIABLES, PKG_VARIABLES].concat());
    [&depot, project, scratch].into_iter().for_each(|path| sandbox.write(path));
    sandbox.set_temporary(scratch);
    sandbox.set("JULIA_DEPOT_PATH", search_path(&depots));
    sandbox.set("JULIA_PROJECT", project);
    sandbox.set("JULIA_LOAD_PATH", search_path(&["@".into(), "@stdlib".into()]));
    sandbox.set("JULIA_PKG_PRECOMPILE_AUTO", "0");
    sandbox.set("JULIA_PKG_GC_AUTO", "false");
    let mut julia = toolchain.julia();
    julia.arg(drivers::install(context)?.join(driver)).arg(&exchange.request);
    let step = transcript.run(
        context,
        sandbox.wrap(&julia, scratch),
        &Limits::generous(Duration::from_secs(3 * 3600)),
        None,
    )?;
    let Some(failure) = step.failure(Fallback { exit: "unknown", crash: "compiler-crash", hang: "build-hang" }) else {
        return Ok(());
    };
    // A server that is down says nothing about the project.
    let offline = [
        "No registry could be fetched",
        "Could not resolve host",
        "Failed to connect",
        "failed to connect",
        "failed to resolve address",
        "timed out",
        "HTTP/1.1 50",
        "HTTP/2 50",
    ];
    let log = transcript.text();
    let could_be_the_network =
        ["unknown", "artifact-missing", "package-unavailable"].contains(&failure.findings[0].cause.as_str());
    match log.lines().rfind(|line| could_be_the_network && offline.iter().any(|sign| line.contains(sign))) {
        Some(line) => {
            let advice = "Check the network and JULIA_PKG_SERVER, or set JULIA_PKG_OFFLINE=true";
            Err(Error::Infrastructure(format!(
                "{} A download failed: {}. {advice}.",
                failure.findings[0].message,
                line.trim()
            ))
            .into())
        }
        None => Err(Stop::Failed(failure)),
    }
}

/// A list of folders, as Julia's path variables take it. [`crate::home::Home`] rules out the separator.
pub(crate) fn search_path(folders: &[PathBuf]) -> String {
    folders.iter().map(|folder| folder.to_string_lossy()).collect::<Vec<_>>().join(LIST_SEPARATOR)
}
