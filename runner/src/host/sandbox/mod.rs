//! What a child process can see: its environment, its files and the network.
//!
//! Where neither bubblewrap nor `unshare` works, a child gets a clean environment, and Landlock
//! keeps it from the keys and credentials.

mod aliases;
mod bubblewrap;
mod gpus;
mod unshare;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use jlkiln_dist::files::RealPath;
use jlkiln_matrix::record::Isolation;

use self::aliases::Alias;
pub use self::aliases::{ALIAS_ROOT, Aliases};
use super::home::{Home, LIST_SEPARATOR, variable_path};
use crate::{Error, Result};

/// The only variables that any child inherits.
const INHERITED: &[&str] = &["PATH", "LANG", "LC_ALL", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR"];
/// Without these, Windows' own libraries do not work.
const INHERITED_ON_WINDOWS: &[&str] = &[
    "SystemRoot",
    "SystemDrive",
    "windir",
    "ComSpec",
    "PATHEXT",
    "ProgramData",
    "PROCESSOR_ARCHITECTURE",
];
/// The limit decides where the kernel puts libraries, and a shell adds variables of its own.
const PINNED_START: &str = r#"ulimit -S -s 8192 && exec /usr/bin/env -i "$@""#;
const SYSTEM_FOLDERS: [&str; 8] = ["usr", "etc", "bin", "sbin", "lib", "lib32", "lib64", "libx32"];

/// Whether `path` is in one of the folders that every check is shown.
pub fn is_system_path(path: &Path) -> bool {
    if cfg!(windows) {
        let lower = |path: &Path| PathBuf::from(path.as_os_str().to_ascii_lowercase());
        return lower(path).starts_with(lower(&windows_folder()));
    }
    SYSTEM_FOLDERS.iter().any(|name| path.starts_with(Path::new("/").join(name)))
}

fn windows_folder() -> PathBuf {
    variable_path("SystemRoot").unwrap_or_else(|| r"C:\Windows".into())
}

/// A `PATH` with the system's own programs alone.
pub fn system_programs() -> String {
    if cfg!(windows) {
        format!(r"{0}\System32;{0}", windows_folder().display())
    } else {
        "/usr/local/bin:/usr/bin:/bin".into()
    }
}

fn succeeds(command: &mut Command) -> bool {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.status().is_ok_and(|status| status.success())
}

/// The best isolation that works here, or the best that `JLKILN_ISOLATION` allows.
pub fn isolation() -> Isolation {
    static BEST: LazyLock<Isolation> = LazyLock::new(|| {
        let allowed = match std::env::var("JLKILN_ISOLATION").as_deref() {
            Ok("environment") => Isolation::Environment,
            Ok("unshare") if cfg!(unix) => Isolation::Unshare,
            _ => Isolation::strongest_on(super::PLATFORM),
        };
        if allowed.is_at_least(Isolation::Bubblewrap) && succeeds(&mut bubblewrap::trial()) {
            Isolation::Bubblewrap
        } else if allowed.is_at_least(Isolation::Unshare) && succeeds(&mut unshare::trial()) {
            Isolation::Unshare
        } else {
            Isolation::Environment
        }
    });
    *BEST
}

#[derive(Clone, Debug)]
struct Mount {
    source: PathBuf,
    target: PathBuf,
    writable: bool,
}

#[derive(Clone, Debug)]
pub struct Sandbox {
    /// With a root, only its system folders and the mounts exist. Without, all of the host can be
    /// read.
    root: Option<PathBuf>,
    mounts: Vec<Mount>,
    hidden: Vec<PathBuf>,
    /// Those of `hidden` that a child may not read even where it has no sandbox.
    #[cfg_attr(windows, expect(dead_code))]
    secrets: Vec<PathBuf>,
    pub network: bool,
    gpu: bool,
    variables: BTreeMap<OsString, OsString>,
    pub aliases: Aliases,
    /// Whether the child's variables and its limit on the stack are the same on every machine.
    is_pinned: bool,
}

impl Sandbox {
    /// Shows the host read-only, apart from the signing key, credentials and work that is not
    /// signed yet.
    pub fn open(home: &Home, secret_files: &[PathBuf]) -> Self {
        let mut hidden = secret_files.to_vec();
        hidden.extend([home.keys(), home.outbox()]);
        let named = [
            "AWS_SHARED_CREDENTIALS_FILE",
            "AWS_WEB_IDENTITY_TOKEN_FILE",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        ];
        hidden.extend(named.into_iter().filter_map(variable_path));
        hidden.extend(std::env::home_dir().map(|home| home.join(".aws")));
        // A GitHub runner keeps its identity two folders above its temporary one.
        if let Some(temporary) = variable_path("RUNNER_TEMP")
            && let Some(runner) = temporary.ancestors().nth(2)
        {
            hidden.extend([".credentials", ".credentials_rsaparams"].map(|name| runner.join(name)));
        }
        let mut sandbox = Self {
            root: None,
            mounts: Vec::new(),
            secrets: hidden.clone(),
            hidden,
            network: true,
            gpu: true,
            variables: BTreeMap::new(),
            aliases: Aliases::default(),
            is_pinned: false,
        };
        sandbox.inherit(INHERITED);
        sandbox.inherit(if cfg!(windows) { INHERITED_ON_WINDOWS } else { &[] });
        sandbox
    }

    /// Hides what only Pkg's downloads may use: the credentials for git and for package servers.
    pub fn hide_download_credentials(&mut self, home: &Home) {
        let in_home =
            [".ssh", ".git-credentials", ".netrc", ".config/gh", ".docker", ".julia/servers"];
        if let Some(user_home) = std::env::home_dir() {
            self.hidden.extend(in_home.map(|name| user_home.join(name)));
        }
        // A clone's config has the URL that it came from.
        self.hidden.extend(["servers", "clones"].map(|name| home.depot().join(name)));
    }

    /// Leaves only the system folders of `root`, or of the host, and what is mounted.
    pub fn close(&mut self, root: Option<&Path>) -> Result<()> {
        if root.is_some() && isolation() != Isolation::Bubblewrap {
            return Err(Error::Infrastructure(
                "a root file system needs bubblewrap. Install it, and see `jlkiln doctor`.".into(),
            ));
        }
        self.root = Some(root.unwrap_or(Path::new("/")).into());
        Ok(())
    }

    pub fn hide(&mut self, path: impl Into<PathBuf>) {
        self.hidden.push(path.into());
    }

    pub fn read(&mut self, path: &Path) {
        self.mounts.push(Mount { source: path.into(), target: path.into(), writable: false });
    }

    pub fn write(&mut self, path: &Path) {
        self.mounts.push(Mount { source: path.into(), target: path.into(), writable: true });
    }

    /// Makes `alias` the child's name for `folder`, in its arguments and variables too. That needs
    /// a mount namespace.
    pub fn show_as(&mut self, folder: &Path, alias: &Path, writable: bool) {
        self.aliases.0.push(Alias { outside: folder.into(), inside: alias.into() });
        self.mounts.push(Mount { source: folder.into(), target: alias.into(), writable });
    }

    /// Takes away the variables that the child would inherit from this machine.
    pub fn pin(&mut self) {
        self.variables.retain(|name, _| !INHERITED.iter().any(|inherited| name == inherited));
        self.is_pinned = true;
    }

    /// Shows `source` at `target` if that is possible, and returns where the child will find it.
    pub fn read_elsewhere(&mut self, source: &Path, target: &Path) -> PathBuf {
        let can_move = isolation() == Isolation::Bubblewrap;
        let target = if can_move { self.aliases.inside(target) } else { source.into() };
        self.mounts.push(Mount { source: source.into(), target: target.clone(), writable: false });
        target
    }

    pub fn set(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
        self.variables.insert(name.as_ref().into(), value.as_ref().into());
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        Some(self.variables.get(OsStr::new(name))?.to_string_lossy().into())
    }

    /// Adds `folder` to the end of the search path in the variable `name`.
    pub fn append(&mut self, name: &str, folder: &Path) {
        let list = self.variables.entry(name.into()).or_default();
        if !list.is_empty() {
            list.push(LIST_SEPARATOR);
        }
        list.push(folder);
    }

    /// Whether a child can really reach the network, whatever was asked for.
    pub fn has_network(&self) -> bool {
        self.network
            || match isolation() {
                Isolation::Bubblewrap => false,
                Isolation::Unshare => unshare::loopback_tool().is_none(),
                Isolation::Environment => true,
            }
    }

    pub fn set_home(&mut self, folder: &Path) {
        let names: &[&str] = if cfg!(windows) {
            &["HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"]
        } else {
            &["HOME"]
        };
        names.iter().for_each(|name| self.set(name, folder));
    }

    pub fn set_temporary(&mut self, folder: &Path) {
        let names: &[&str] = if cfg!(windows) { &["TEMP", "TMP"] } else { &["TMPDIR"] };
        names.iter().for_each(|name| self.set(name, folder));
    }

    pub fn inherit(&mut self, names: &[&str]) {
        for name in names {
            if let Some(value) = std::env::var_os(name) {
                self.set(name, value);
            }
        }
    }

    /// Wraps `inner`, of which only the program, the arguments and the variables count.
    pub fn wrap(&self, inner: &Command, folder: &Path) -> Command {
        let own =
            inner.get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
        let all = self.variables.clone().into_iter().chain(own);
        let variables: BTreeMap<OsString, OsString> =
            all.map(|(name, value)| (name, self.aliases.rename(&value))).collect();
        let folder_inside = self.aliases.inside(folder);
        let mut command = match isolation() {
            Isolation::Bubblewrap => bubblewrap::command(self, &folder_inside),
            Isolation::Unshare => unshare::command(self, &folder_inside),
            Isolation::Environment => Command::new(inner.get_program()),
        };
        command.env_clear().current_dir(folder);
        if self.is_pinned {
            command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
            command.args(["/bin/sh", "-c", PINNED_START, "sh"]);
            let pair = |(name, value)| [name, value].join(OsStr::new("="));
            command.args(variables.into_iter().map(pair));
        } else {
            command.envs(variables);
        }
        if isolation() == Isolation::Environment {
            #[cfg(unix)]
            jlkiln_supervise::hide_files(&mut command, &self.secrets);
        } else {
            command.arg(self.aliases.rename(inner.get_program()));
        }
        command.args(inner.get_args().map(|argument| self.aliases.rename(argument)));
        command
    }

    /// Whether a program that does nothing can be run in it.
    pub fn starts(&self, folder: &Path) -> bool {
        isolation() == Isolation::Environment
            || succeeds(&mut self.wrap(&Command::new("true"), folder))
    }

    /// The hidden paths that exist, inner ones first.
    fn covers(&self) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> =
            self.hidden.iter().filter_map(|path| path.real_path().ok()).collect();
        // People switch a credentials file off by naming /dev/null, which must keep working.
        paths.retain(|path| path.is_dir() || path.is_file());
        paths.sort_by(|a, b| b.cmp(a));
        paths.dedup();
        paths
    }
}
