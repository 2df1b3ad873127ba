//! What a child process can see: its environment, its files and the network.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use jlkiln_dist::files::RealPath;
use jlkiln_matrix::record::Isolation;

use crate::home::variable_path;
use crate::{Context, Error, Result, probe};

/// The only variables that any child inherits.
const INHERITED: &[&str] = &["PATH", "LANG", "LC_ALL", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR"];
/// Without these, Windows' own libraries do not work.
const INHERITED_ON_WINDOWS: &[&str] =
    &["SystemRoot", "SystemDrive", "windir", "ComSpec", "PATHEXT", "ProgramData", "PROCESSOR_ARCHITECTURE"];
const SYSTEM_FOLDERS: [&str; 8] = ["usr", "etc", "bin", "sbin", "lib", "lib32", "lib64", "libx32"];

/// Whether `path` is in one of the folders that every check is shown.
pub(crate) fn is_system_path(path: &Path) -> bool {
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
pub(crate) fn system_programs() -> String {
    if cfg!(windows) {
        format!(r"{0}\System32;{0}", windows_folder().display())
    } else {
        "/usr/local/bin:/usr/bin:/bin".into()
    }
}

fn works(program: &str, arguments: &[&str]) -> bool {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.status().is_ok_and(|status| status.success())
}

fn unshare_flags() -> &'static [&'static str] {
    #[cfg(unix)]
    if rustix::process::geteuid().is_root() {
        return &["--mount"];
    }
    &["--mount", "--map-root-user"]
}

/// The best isolation that works here, or the best that `JLKILN_ISOLATION` allows.
pub fn isolation() -> Isolation {
    static BEST: LazyLock<Isolation> = LazyLock::new(|| {
        let cap =
            if cfg!(windows) { "environment".into() } else { std::env::var("JLKILN_ISOLATION").unwrap_or_default() };
        let trial =
            ["--ro-bind", "/", "/", "--unshare-pid", "--unshare-net", "--proc", "/proc", "--dev", "/dev", "true"];
        if cap != "unshare" && cap != "environment" && works("bwrap", &trial) {
            Isolation::Bubblewrap
        } else if cap != "environment"
            && works("unshare", &[unshare_flags(), &["mount", "-t", "tmpfs", "none", "/tmp"]].concat())
        {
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
pub(crate) struct Sandbox {
    /// With a root, only its system folders and the mounts exist. Without, all of the host can be read.
    root: Option<PathBuf>,
    mounts: Vec<Mount>,
    hidden: Vec<PathBuf>,
    pub network: bool,
    pub gpu: bool,
    variables: BTreeMap<OsString, OsString>,
}

impl Sandbox {
    /// Shows the host read-only, apart from the signing key and credentials.
    pub fn open(context: &Context) -> Self {
        let mut hidden = context.secret_files.clone();
        hidden.push(context.home.keys());
        let named =
            ["AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"];
        hidden.extend(named.into_iter().filter_map(variable_path));
        hidden.extend(std::env::home_dir().map(|home| home.join(".aws")));
        // A GitHub runner keeps its identity two folders above its temporary one.
        if let Some(temporary) = variable_path("RUNNER_TEMP") {
            let names = [".credentials", ".credentials_rsaparams"];
            hidden.extend(temporary.ancestors().nth(2).iter().flat_map(|runner| names.map(|name| runner.join(name))));
        }
        let mut sandbox =
            Self { root: None, mounts: Vec::new(), hidden, network: true, gpu: true, variables: BTreeMap::new() };
        sandbox.inherit(INHERITED);
        sandbox.inherit(if cfg!(windows) { INHERITED_ON_WINDOWS } else { &[] });
        sandbox
    }

    /// Hides what only Pkg's downloads may use: the credentials for git and for package servers.
    pub fn hide_download_credentials(&mut self, context: &Context) {
        let in_home = [".ssh", ".git-credentials", ".netrc", ".config/gh", ".docker", ".julia/servers"];
        self.hidden.extend(std::env::home_dir().iter().flat_map(|home| in_home.map(|name| home.join(name))));
        self.hidden.push(context.home.depot().join("servers"));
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

    /// Shows `source` at `target` if that is possible, and returns where the child will find it.
    pub fn read_elsewhere(&mut self, source: &Path, target: &Path) -> PathBuf {
        let target = if isolation() == Isolation::Bubblewrap { target } else { source };
        self.mounts.push(Mount { source: source.into(), target: target.into(), writable: false });
        target.into()
    }

    pub fn set(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
        self.variables.insert(name.as_ref().into(), value.as_ref().into());
    }

    pub fn set_home(&mut self, folder: &Path) {
        let names: &[&str] =
            if cfg!(windows) { &["HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"] } else { &["HOME"] };
        names.iter().for_each(|name| self.set(name, folder));
    }

    pub fn set_temporary(&mut self, folder: &Path) {
        let names: &[&str] = if cfg!(windows) { &["TEMP", "TMP"] } else { &["TMPDIR"] };
        names.iter().for_each(|name| self.set(name, folder));
    }

    pub fn inherit(&mut self, names: &[&str]) {
        for name in names {
            std::env::var_os(name).into_iter().for_each(|value| self.set(name, value));
        }
    }

    /// Wraps `inner`, of which only the program, the arguments and the variables count.
    pub fn wrap(&self, inner: &Command, folder: &Path) -> Command {
        let own = inner.get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
        let variables: BTreeMap<OsString, OsString> = self.variables.clone().into_iter().chain(own).collect();
        let mut command = match isolation() {
            Isolation::Bubblewrap => self.bubblewrap(folder),
            Isolation::Unshare => self.unshare(),
            Isolation::Environment => Command::new(inner.get_program()),
        };
        if isolation() != Isolation::Environment {
            command.arg(inner.get_program());
        }
        command.args(inner.get_args()).env_clear().envs(variables).current_dir(folder);
        command
    }

    /// The hidden paths that exist, inner ones first.
    fn covers(&self) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> = self.hidden.iter().filter_map(|path| path.real_path().ok()).collect();
        // People switch a credentials file off by naming /dev/null, which must keep working.
        paths.retain(|path| path.is_dir() || path.is_file());
        paths.sort_by(|a, b| b.cmp(a));
        paths.dedup();
        paths
    }

    fn bubblewrap(&self, folder: &Path) -> Command {
        let mut command = Command::new(probe::program("bwrap").unwrap_or_else(|| "bwrap".into()));
        command.args(["--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]);
        let mut covers = self.covers();
        if let Some(root) = &self.root {
            for name in SYSTEM_FOLDERS {
                let inside = Path::new("/").join(name);
                match root.join(name).read_link() {
                    Ok(target) => command.arg("--symlink").arg(target).arg(inside),
                    Err(_) => command.arg("--ro-bind-try").arg(root.join(name)).arg(inside),
                };
            }
            command.args(["--ro-bind-try", "/sys", "/sys", "--dir", "/var/tmp"]);
            let resolver = Path::new("/etc/resolv.conf").real_path().ok().filter(|_| self.network);
            if let Some(resolver) = resolver {
                let target = if root == Path::new("/") { resolver.as_path() } else { Path::new("/etc/resolv.conf") };
                command.arg("--ro-bind").arg(&resolver).arg(target);
            }
            covers.retain(|path| root == Path::new("/") && is_system_path(path));
            command.args(["--tmpfs", "/tmp"]);
        } else {
            command.args(["--ro-bind", "/", "/"]);
        }
        command.args(["--proc", "/proc", "--dev", "/dev"]);
        let devices = std::fs::read_dir("/dev").into_iter().flatten().flatten().filter(|_| self.gpu);
        for device in devices
            .filter(|entry| ["nvidia", "dxg"].iter().any(|name| entry.file_name().to_string_lossy().starts_with(name)))
        {
            command.arg("--dev-bind").arg(device.path()).arg(device.path());
        }
        // Outer paths go first, so that a mount inside a hidden folder shows, and a secret inside a mount does not.
        let mut steps: Vec<(&Path, Option<&Mount>)> =
            self.mounts.iter().map(|mount| (mount.target.as_path(), Some(mount))).collect();
        steps.extend(covers.iter().map(|path| (path.as_path(), None)));
        steps.sort_by_key(|(path, mount)| (*path, mount.is_some()));
        for (path, mount) in steps {
            match mount {
                Some(mount) => command.arg(if mount.writable { "--bind" } else { "--ro-bind" }).arg(&mount.source),
                None if path.is_dir() => command.arg("--tmpfs"),
                None => command.args(["--ro-bind", "/dev/null"]),
            }
            .arg(path);
        }
        command.args((!self.network).then_some("--unshare-net")).arg("--chdir").arg(folder).arg("--");
        command
    }

    /// Without bubblewrap, known folders can be covered, but the rest of the host stays as it is.
    fn unshare(&self) -> Command {
        let mut command = Command::new(probe::program("unshare").unwrap_or_else(|| "unshare".into()));
        // A new network has its loopback device down, and local workers need that.
        let ip = probe::program("ip").filter(|_| !self.network);
        command.args(unshare_flags()).args(ip.is_some().then_some("--net"));
        command.args(["/bin/sh", "-c", include_str!("unshare.sh"), "sh"]);
        ip.iter().for_each(|ip| _ = command.arg("loopback").arg(ip));
        for path in self.covers().iter().filter(|path| !self.mounts.iter().any(|mount| mount.source.starts_with(path)))
        {
            command.arg(if path.is_dir() { "cover" } else { "blank" }).arg(path);
        }
        for mount in self.mounts.iter().filter(|mount| !mount.writable && mount.source.is_dir()) {
            command.arg("seal").arg(&mount.source);
        }
        command.arg("--");
        command
    }
}
