//! Getting an exact Julia: one that is installed, the official download, or conda-forge's.

mod conda;
mod installed;
mod official;
mod prune;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_dist::install::VerifiedJulia;
use jlkiln_matrix::Digest;
use jlkiln_matrix::lock::{JuliaPin, JuliaSource};
use jlkiln_matrix::os::Platform;
use jlkiln_matrix::version::{JuliaRequest, Version};

pub(crate) use self::prune::prune;
use crate::{Context, Error, Result, probe};

/// The newest series that the drivers are tested on. A request for any Julia goes no further if it can help it.
pub const NEWEST_TESTED: (u32, u32) = (1, 12);
/// Written last into a downloaded toolchain, so that its presence means "complete".
const PIN_FILE: &str = "jlkiln-pin.json";

#[derive(Clone, Debug)]
pub struct Toolchain {
    /// The folder that holds `bin/julia`.
    pub prefix: PathBuf,
    pub pin: JuliaPin,
}

/// A Julia that a source could install.
#[derive(Clone, Debug)]
struct Offer {
    version: Version,
    build: Option<String>,
    sha256: Digest,
    url: String,
    size: u64,
}

fn runtime_file(prefix: &Path) -> PathBuf {
    prefix.join(probe::PLATFORM.runtime_path())
}

/// Changes whenever the runtime at `prefix` is replaced or written to.
pub(crate) fn stamp(prefix: &Path) -> Option<String> {
    let file = runtime_file(prefix).metadata().ok()?;
    let time = file.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
    #[cfg(unix)]
    let identity = std::os::unix::fs::MetadataExt::ino(&file);
    #[cfg(windows)]
    let identity = std::os::windows::fs::MetadataExt::creation_time(&file);
    Some(format!("{identity}-{}-{}.{}", file.len(), time.as_secs(), time.subsec_nanos()))
}

impl Toolchain {
    /// Identifies the Julia at `prefix` from its files, without running it.
    fn inspect(prefix: &Path, source: JuliaSource) -> Option<Self> {
        let runtime = files::hash_file(&runtime_file(prefix)).ok()?.sha256;
        let version = installed::version_at(prefix)?;
        let pin = JuliaPin {
            version,
            platform: probe::PLATFORM,
            source,
            build: conda::build_at(prefix),
            sha256: None,
            runtime,
        };
        Some(Self { prefix: prefix.into(), pin })
    }

    pub fn julia(&self) -> Command {
        let mut command = Command::new(self.prefix.join(self.pin.platform.julia_path()));
        command.args(["--startup-file=no", "--history-file=no", "--color=no"]);
        command
    }

    pub(crate) fn library_folders(&self) -> [PathBuf; 2] {
        [self.prefix.join("lib/julia"), self.prefix.join(if cfg!(windows) { "bin" } else { "lib" })]
    }

    /// Julia's own sysimage.
    pub(crate) fn stock_image(&self) -> PathBuf {
        self.prefix.join(self.pin.platform.image_path())
    }

    /// The depot that holds the caches of the standard libraries.
    pub(crate) fn own_depot(&self) -> PathBuf {
        self.prefix.join("share/julia")
    }

    /// Whether jlkiln installed it, from a download whose checksum it verified.
    pub(crate) fn is_downloaded(&self) -> bool {
        self.prefix.join(PIN_FILE).exists()
    }

    pub(crate) fn stdlib(&self) -> PathBuf {
        self.prefix.join(format!("share/julia/stdlib/v{}.{}", self.pin.version.major, self.pin.version.minor))
    }

    pub(crate) fn verified(&self) -> Option<VerifiedJulia> {
        Some(VerifiedJulia { prefix: self.prefix.clone(), stamp: stamp(&self.prefix)? })
    }
}

/// Every Julia that is on this machine already, from the sources that are allowed.
pub fn present(context: &Context) -> Vec<Toolchain> {
    context.julia_sources.iter().flat_map(|source| present_from(context, *source)).collect()
}

fn present_from(context: &Context, source: JuliaSource) -> Vec<Toolchain> {
    if source == JuliaSource::Installed {
        return installed::prefixes().iter().filter_map(|prefix| Toolchain::inspect(prefix, source)).collect();
    }
    let folders = fs::read_dir(context.home.toolchains()).into_iter().flatten().flatten().map(|entry| entry.path());
    let read = |prefix: PathBuf| {
        Some(Toolchain { pin: serde_json::from_slice(&fs::read(prefix.join(PIN_FILE)).ok()?).ok()?, prefix })
    };
    folders.filter_map(read).filter(|toolchain| toolchain.pin.source == source).collect()
}

fn offers(context: &Context, source: JuliaSource) -> Result<Vec<Offer>> {
    match source {
        JuliaSource::Installed => Ok(Vec::new()),
        JuliaSource::Official => official::offers(probe::PLATFORM),
        JuliaSource::CondaForge if cfg!(windows) => Ok(Vec::new()),
        JuliaSource::CondaForge => conda::offers(context),
    }
}

fn preference(version: &Version) -> (bool, &Version) {
    (version.series() <= NEWEST_TESTED, version)
}

/// The best Julia for `request`, from the first source that has one. With `update`, a newer patch release
/// is downloaded even if an older one is here.
pub fn choose(context: &Context, request: &JuliaRequest, update: bool) -> Result<Toolchain> {
    let mut search = Search::default();
    for &source in &context.julia_sources {
        let mut here = present_from(context, source);
        search.versions.extend(here.iter().map(|toolchain| toolchain.pin.version.clone()));
        here.retain(|toolchain| request.matches(&toolchain.pin.version));
        // With nothing to go by, the user's default Julia is the one that they expect.
        if *request != JuliaRequest::Any || source != JuliaSource::Installed {
            here.sort_by(|a, b| preference(&b.pin.version).cmp(&preference(&a.pin.version)));
        }
        let here = here.into_iter().next();
        // An older series that some other project downloaded does not answer a request for any Julia.
        let is_leftover = |toolchain: &Toolchain| {
            *request == JuliaRequest::Any
                && source != JuliaSource::Installed
                && toolchain.pin.version.series() < NEWEST_TESTED
        };
        if let Some(toolchain) = here.as_ref().filter(|toolchain| !update && !is_leftover(toolchain)) {
            return Ok(toolchain.clone());
        }
        let offered = search.offers(context, source)?.into_iter().filter(|offer| request.matches(&offer.version));
        match (offered.max_by(|a, b| preference(&a.version).cmp(&preference(&b.version))), here) {
            (Some(offer), _) => return install(context, source, &offer),
            (None, Some(toolchain)) => return Ok(toolchain),
            (None, None) => {}
        }
    }
    Err(search.failure(&format!("Julia {request}"), "Change `matrix.julia`"))
}

/// Exactly the Julia of `pin`, wherever it can be had.
pub fn obtain(context: &Context, pin: &JuliaPin) -> Result<Toolchain> {
    let intact = |toolchain: &Toolchain| {
        // An installed Julia has just been hashed, to find out what it is.
        toolchain.pin.source == JuliaSource::Installed
            || files::hash_file(&runtime_file(&toolchain.prefix)).is_ok_and(|file| file.sha256 == pin.runtime)
    };
    let as_pinned = |toolchain: Toolchain| {
        prune::touch(&toolchain.prefix);
        Toolchain { prefix: toolchain.prefix, pin: pin.clone() }
    };
    if let Some(toolchain) = present(context).into_iter().find(|t| t.pin.runtime == pin.runtime && intact(t)) {
        return Ok(as_pinned(toolchain));
    }
    let mut search = Search::default();
    let origin = if pin.build.is_some() { JuliaSource::CondaForge } else { JuliaSource::Official };
    if context.julia_sources.contains(&origin) {
        let offered = search.offers(context, origin)?;
        if let Some(offer) = offered.iter().find(|offer| offer.version == pin.version && offer.build == pin.build) {
            if pin.sha256.is_some_and(|pinned| pinned != offer.sha256) {
                return Err(Error::Refused(format!(
                    "the {origin} download of Julia {} no longer has the checksum that was pinned. \
                     If the file was replaced on purpose, its publisher must run `jlkiln lock --update`.",
                    pin.version
                )));
            }
            let toolchain = install(context, origin, offer)?;
            if toolchain.pin.runtime == pin.runtime {
                return Ok(as_pinned(toolchain));
            }
            search.problems.push(format!("the {origin} build of that version is another runtime"));
        }
    } else {
        search.problems.push(format!("it is not installed, and JLKILN_JULIA_SOURCE rules out `{origin}`"));
    }
    let wanted = format!("the {} build of Julia {} (runtime {})", pin.source, pin.version, pin.runtime.short());
    Err(Error::Infrastructure(search.failure(&wanted, "Put that Julia on PATH").to_string()))
}

/// A Julia that runs here, and has the version of `pin`, which may be for another platform.
pub(crate) fn local_twin(context: &Context, pin: &JuliaPin) -> Result<Toolchain> {
    if pin.platform == probe::PLATFORM {
        obtain(context, pin)
    } else {
        choose(context, &JuliaRequest::Exact(pin.version.clone()), false)
    }
}

/// Pins the official Julia for another platform. It is downloaded to be identified, and not kept.
pub(crate) fn pin_abroad(context: &Context, request: &JuliaRequest, platform: Platform) -> Result<JuliaPin> {
    let source = JuliaSource::Official;
    if !context.julia_sources.contains(&source) {
        return Err(Error::Infrastructure(format!(
            "only the {source} download can be pinned from here, and JLKILN_JULIA_SOURCE rules it out"
        )));
    }
    let offered = official::offers(platform)?.into_iter().filter(|offer| request.matches(&offer.version));
    let offer = offered.max_by(|a, b| preference(&a.version).cmp(&preference(&b.version)));
    let offer = offer.ok_or_else(|| Error::Infrastructure(format!("there is no {source} Julia {request} for it")))?;
    context.start("Pinning", format_args!("Julia {} for {platform}", offer.version));
    let scratch = context.home.scratch()?;
    official::install(context, &offer, &scratch.join("julia"))?;
    let runtime = files::hash_file(&scratch.join("julia").join(platform.runtime_path()))?.sha256;
    Ok(JuliaPin { version: offer.version, platform, source, build: None, sha256: Some(offer.sha256), runtime })
}

#[derive(Default)]
struct Search {
    versions: BTreeSet<Version>,
    problems: Vec<String>,
    answered: bool,
}

impl Search {
    /// A source that cannot be reached is noted, and the search goes on.
    fn offers(&mut self, context: &Context, source: JuliaSource) -> Result<Vec<Offer>> {
        match offers(context, source) {
            Ok(offered) => {
                self.versions.extend(offered.iter().map(|offer| offer.version.clone()));
                self.answered |= source != JuliaSource::Installed;
                Ok(offered)
            }
            Err(Error::Cancelled) => Err(Error::Cancelled),
            Err(error) => {
                self.problems.push(format!("{source}: {error}"));
                Ok(Vec::new())
            }
        }
    }

    fn failure(self, wanted: &str, advice: &str) -> Error {
        let usable: Vec<String> =
            self.versions.iter().filter(|v| JuliaRequest::Any.matches(v)).map(Version::to_string).collect();
        let list = if usable.is_empty() { "none".into() } else { usable.join(", ") };
        let problems: String = self.problems.iter().map(|problem| format!("\n  {problem}")).collect();
        let message = format!(
            "{wanted} cannot be had. Available: {list}. {advice}, or allow another JLKILN_JULIA_SOURCE.{problems}"
        );
        if self.answered || self.problems.is_empty() { Error::Usage(message) } else { Error::Infrastructure(message) }
    }
}

fn install(context: &Context, source: JuliaSource, offer: &Offer) -> Result<Toolchain> {
    context.home.prepare()?;
    let prefix =
        context.home.toolchains().join(format!("julia-{}-{source}-{}", offer.version, &offer.sha256.short()[..8]));
    let _lock = context.lock(&prefix.with_added_extension("lock"), "the same Julia")?;
    let is_whole =
        |t: &Toolchain| Toolchain::inspect(&prefix, source).is_some_and(|now| now.pin.runtime == t.pin.runtime);
    if let Some(toolchain) = present_from(context, source).into_iter().find(|t| t.prefix == prefix && is_whole(t)) {
        return Ok(toolchain);
    }
    context.start("Installing", format_args!("Julia {} from {source}", offer.version));
    files::remove_tree(&prefix)?;
    let installed = match source {
        JuliaSource::CondaForge => conda::install(context, offer, &prefix),
        _ => official::install(context, offer, &prefix),
    };
    let finished = installed.and_then(|()| {
        let found = Toolchain::inspect(&prefix, source).filter(|toolchain| toolchain.pin.version == offer.version);
        let mut toolchain = found.ok_or_else(|| {
            Error::Infrastructure(format!("the {source} download does not hold Julia {}", offer.version))
        })?;
        toolchain.pin.sha256 = Some(offer.sha256);
        files::replace(&prefix.join(PIN_FILE), &serde_json::to_vec(&toolchain.pin).expect("plain data"))?;
        Ok(toolchain)
    });
    finished.inspect_err(|_| _ = files::remove_tree(&prefix))
}
