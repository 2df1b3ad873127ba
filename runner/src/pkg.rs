//! Running Pkg in a depot of jlkiln's own. The user's depots are read, and never written.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use fs_err as fs;
use jlkiln_dist::files::{self, RealPath};
use jlkiln_supervise::Limits;
use jlkiln_triage::Sign;

use crate::host::home::LIST_SEPARATOR;
use crate::host::sandbox::Sandbox;
use crate::host::tree;
use crate::process::{DefaultCauses, Failure, Invocation, JobLog, Stop};
use crate::toolchain::Toolchain;
use crate::{Context, Error, Result};

const TIME_LIMIT: Duration = Duration::from_secs(3 * 3600);
pub const PROXY_VARIABLES: &[&str] = &[
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "all_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "ALL_PROXY",
];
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
const EMPTY_REGISTRY: &str =
    "name = \"JlkilnEmpty\"\nuuid = \"6a6c6b69-6c6e-4000-8000-000000000001\"\n\n[packages]\n";

/// The depots that the user's own Julia would have, whether they exist or not.
pub fn depot_path() -> Vec<PathBuf> {
    let default = std::env::home_dir().map(|home| home.join(".julia"));
    let list = std::env::var_os("JULIA_DEPOT_PATH").unwrap_or_default();
    let depots = std::env::split_paths(&list);
    depots
        .filter_map(|path| if path.as_os_str().is_empty() { default.clone() } else { Some(path) })
        .collect()
}

pub fn user_depots() -> Vec<PathBuf> {
    depot_path().iter().filter_map(|path| path.real_path().ok()).collect()
}

/// Copies the user's registries and server tokens where they are newer, since Pkg updates both in
/// place.
fn adopt(user: &Path, depot: &Path) -> Result<()> {
    let modified = |path: &Path| {
        let files = [path.join("Registry.toml"), path.join("auth.toml"), path.into()];
        files.iter().find_map(|file| file.metadata().ok()?.modified().ok())
    };
    for folder in ["registries", "servers"] {
        for original in tree::entries(&user.join(folder)) {
            let copy = depot.join(folder).join(original.file_name().unwrap_or_default());
            if modified(&original) > modified(&copy) {
                tree::replace(&original, &copy)?;
            }
        }
    }
    Ok(())
}

/// Julia touches the caches that it loads, so it is shown a depot's downloads alone, through links
/// in `view`. On Windows, which lets few users make links, it gets the depot itself.
fn downloads_of(depot: &Path, view: &Path) -> Result<PathBuf> {
    if cfg!(windows) {
        return Ok(depot.into());
    }
    files::remove_tree(view)?;
    fs::create_dir_all(view)?;
    for name in ["packages", "artifacts"] {
        files::link(&depot.join(name), &view.join(name))?;
    }
    Ok(view.into())
}

/// A depot under `scratch` with one empty registry, which stops Pkg from downloading one unasked.
pub fn empty_registry(scratch: &Path) -> Result<PathBuf> {
    let depot = scratch.join("empty-registry");
    files::replace(&depot.join("registries/JlkilnEmpty/Registry.toml"), EMPTY_REGISTRY.as_bytes())?;
    Ok(depot)
}

/// The `packages/NAME/SLUG` at the end of a package's folder, which is its place in any depot.
pub fn place_of_package(folder: &Path) -> PathBuf {
    last_parts(folder, 3)
}

/// The `artifacts/HASH` at the end of an artifact's folder.
pub fn place_of_artifact(folder: &Path) -> PathBuf {
    last_parts(folder, 2)
}

fn last_parts(path: &Path, count: usize) -> PathBuf {
    path.components().skip(path.components().count().saturating_sub(count)).collect()
}

/// One run of a Julia program that uses Pkg.
pub struct PkgCall<'a> {
    pub toolchain: &'a Toolchain,
    /// The environment that is active. Pkg may write there, and in `scratch`.
    pub project: &'a Path,
    pub scratch: &'a Path,
    /// A depot under `scratch`, with the packages that came along with a job's sources.
    pub shipped_depot: Option<&'a Path>,
}

impl PkgCall<'_> {
    /// `add_program` tells Julia what to run.
    pub fn run(
        &self,
        context: &Context,
        log: &JobLog,
        add_program: impl FnOnce(&mut Command),
    ) -> Result<(), Stop> {
        let lock_file = context.home.depot().with_extension("lock");
        let _lock = context.lock(&lock_file, "the package downloads")?;
        let mut julia = self.toolchain.julia();
        // Pkg comes compiled. To compile the little that it lacks takes longer than to interpret it.
        julia.arg("--compile=min");
        add_program(&mut julia);
        let invocation = Invocation {
            command: &julia,
            sandbox: &self.sandbox(context)?,
            folder: self.scratch,
            limits: &Limits::generous(TIME_LIMIT),
        };
        match invocation.run(context, log, None)?.failure(DefaultCauses::JULIA) {
            None => Ok(()),
            Some(failure) => Err(classify_failure(failure, log)),
        }
    }

    fn sandbox(&self, context: &Context) -> Result<Sandbox> {
        let depot = context.home.depot();
        fs::create_dir_all(&depot)?;
        let mut depots = vec![depot.clone(), empty_registry(self.scratch)?];
        depots.extend(self.shipped_depot.map(PathBuf::from));
        for (number, user) in user_depots().iter().enumerate() {
            adopt(user, &depot)?;
            depots.push(downloads_of(user, &self.scratch.join(format!("user-depot-{number}")))?);
        }
        depots.push(self.toolchain.own_depot());

        let mut sandbox = context.sandbox();
        sandbox.inherit(PROXY_VARIABLES);
        sandbox.inherit(PKG_VARIABLES);
        sandbox.write(&depot);
        sandbox.write(self.project);
        sandbox.write(self.scratch);
        sandbox.set_temporary(self.scratch);
        sandbox.set("JULIA_DEPOT_PATH", search_path(&depots));
        sandbox.set("JULIA_PROJECT", self.project);
        sandbox.set("JULIA_LOAD_PATH", search_path(&["@".into(), "@stdlib".into()]));
        sandbox.set("JULIA_PKG_PRECOMPILE_AUTO", "0");
        sandbox.set("JULIA_PKG_GC_AUTO", "false");
        Ok(sandbox)
    }
}

/// A server that is down says nothing about the project. Pkg tells of that only in its output.
fn classify_failure(failure: Failure, log: &JobLog) -> Stop {
    let root_cause = &failure.findings[0];
    let text = log.text();
    match text.lines().rfind(|line| Sign::DownloadFailed.is_in(line)) {
        Some(line) if jlkiln_triage::policy(root_cause).may_be_download => {
            Stop::Error(Error::Unavailable(format!(
                "{} A download failed: {}. Check the network and JULIA_PKG_SERVER. \
                 If this machine has every package and artifact already, set JULIA_PKG_OFFLINE=true.",
                root_cause.message,
                line.trim()
            )))
        }
        _ => Stop::Failed(failure),
    }
}

/// A list of folders, as Julia's path variables take it. [`crate::host::home::Home`] rules out the
/// separator.
pub fn search_path(folders: &[PathBuf]) -> String {
    folders.iter().map(|folder| folder.to_string_lossy()).collect::<Vec<_>>().join(LIST_SEPARATOR)
}
