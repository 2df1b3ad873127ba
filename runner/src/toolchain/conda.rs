//! conda-forge's Julia, through micromamba.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use fs_err as fs;
use jlkiln_dist::files::RealPath;
use jlkiln_matrix::text;
use jlkiln_supervise::{Ending, Limits};
use serde::Deserialize;

use super::Offer;
use crate::host::{self, tree};
use crate::inspect::secrets;
use crate::{Context, Error, Result};

/// Where a prefix keeps the licences of its packages.
const LICENCES: &str = "share/jlkiln/licenses";

#[derive(Deserialize)]
struct Package {
    version: String,
    build: String,
    #[serde(default)]
    build_number: u64,
    #[serde(default)]
    timestamp: u64,
    sha256: String,
}

fn micromamba(arguments: &[&str]) -> Result<Command> {
    let missing =
        "micromamba is not on PATH. See https://mamba.readthedocs.io for how to install it";
    let program =
        host::program("micromamba").ok_or_else(|| Error::Infrastructure(missing.into()))?;
    let mut command = Command::new(program);
    command.args(arguments).args(["--override-channels", "--channel", "conda-forge"]);
    // It needs its own settings and proxies, so only what looks like a credential is taken away.
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| secrets::is_secret_name(&name.to_string_lossy()))
    {
        command.env_remove(name);
    }
    Ok(command)
}

/// Returns what it printed.
fn run(context: &Context, command: Command) -> Result<Vec<u8>> {
    let mut output = (Vec::new(), Vec::new());
    let limits = Limits::generous(Duration::from_secs(3600));
    let report = jlkiln_supervise::run(command, &limits, &context.cancel, &mut output)?;
    let (stdout, stderr) = output;
    match report.ending {
        Ending::Exited(0) => Ok(stdout),
        Ending::Cancelled => Err(Error::Cancelled),
        _ => {
            let complaint = text::clip(text::decode(&stderr).trim(), 2000);
            Err(Error::Unavailable(format!("micromamba failed: {complaint}")))
        }
    }
}

/// Of several builds of one version, the newest comes last.
pub(super) fn offers(context: &Context) -> Result<Vec<Offer>> {
    #[derive(Deserialize)]
    struct Reply {
        result: Found,
    }
    #[derive(Deserialize)]
    struct Found {
        pkgs: Vec<Package>,
    }
    let reply: Reply =
        serde_json::from_slice(&run(context, micromamba(&["search", "julia", "--json"])?)?)
            .map_err(|error| {
                Error::Infrastructure(format!("micromamba's answer cannot be read: {error}"))
            })?;
    let mut packages = reply.result.pkgs;
    packages.sort_by_key(|package| (package.build_number, package.timestamp));
    let offer = |package: Package| {
        let version = package.version.parse().ok()?;
        let sha256 = package.sha256.parse().ok()?;
        let build = Some(package.build);
        Some(Offer { version, build, sha256, url: String::new(), size: 0, libraries: Vec::new() })
    };
    Ok(packages.into_iter().filter_map(offer).collect())
}

/// conda writes the prefix into the files, so they are installed in place and never moved.
pub(super) fn install(context: &Context, offer: &Offer, prefix: &Path) -> Result<()> {
    let spec = format!("julia={}={}", offer.version, offer.build.as_deref().unwrap_or("*"));
    let mut command = micromamba(&["create", "--yes", "--quiet", &spec])?;
    command.args(&offer.libraries).arg("--prefix").arg(prefix);
    if offer.libraries.is_empty() {
        // Otherwise conda takes libraries that need this machine's processor, and apps carry them.
        command.env("CONDA_OVERRIDE_ARCHSPEC", std::env::consts::ARCH);
    }
    run(context, command)?;
    // conda leaves the licences in its cache, which its user may empty.
    for package in packages(prefix) {
        if let Some(folder) = package.licence_folder(prefix) {
            tree::replace(&folder, &prefix.join(LICENCES).join(&package.name))?;
        }
    }
    Ok(())
}

/// conda's record of a package in a prefix.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Installed {
    pub name: String,
    pub version: String,
    pub license: String,
    files: Vec<PathBuf>,
    extracted_package_dir: PathBuf,
}

impl Installed {
    pub fn paths(&self, prefix: &Path) -> BTreeSet<PathBuf> {
        let prefix = prefix.real_path().unwrap_or_else(|_| prefix.into());
        self.files.iter().map(|file| prefix.join(file)).collect()
    }

    pub fn licence_folder(&self, prefix: &Path) -> Option<PathBuf> {
        let kept = prefix.join(LICENCES).join(&self.name);
        [kept, self.extracted_package_dir.join("info/licenses")].into_iter().find(|it| it.is_dir())
    }
}

/// In the order of their names. A Julia that is not conda's has none.
pub fn packages(prefix: &Path) -> Vec<Installed> {
    let records = tree::entries(&prefix.join("conda-meta"));
    let read = |file: PathBuf| serde_json::from_slice(&fs::read(file).ok()?).ok();
    let mut packages: Vec<Installed> = records.filter_map(read).collect();
    packages.sort_by(|one, other| one.name.cmp(&other.name));
    packages
}

/// conda's build string, if conda installed the Julia at `prefix`.
pub(super) fn build_at(prefix: &Path) -> Option<String> {
    fs::read_dir(prefix.join("conda-meta")).ok()?.flatten().find_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let (_, build) = name.strip_prefix("julia-1.")?.strip_suffix(".json")?.split_once('-')?;
        Some(build.into())
    })
}

/// The packages beside Julia at `prefix`, each as `name=version=build`. Those whose names start with
/// `_` only steer conda's choice.
pub(super) fn libraries_at(prefix: &Path) -> Vec<String> {
    let describe = |record: PathBuf| {
        let stem = record.file_name()?.to_str()?.strip_suffix(".json")?;
        let (rest, build) = stem.rsplit_once('-')?;
        let (name, version) = rest.rsplit_once('-')?;
        (name != "julia" && !name.starts_with('_')).then(|| format!("{name}={version}={build}"))
    };
    if build_at(prefix).is_none() {
        return Vec::new();
    }
    let mut libraries: Vec<_> =
        tree::entries(&prefix.join("conda-meta")).filter_map(describe).collect();
    libraries.sort();
    libraries
}
