//! Getting an exact Julia: one that is installed, the official download, or conda-forge's.

mod choose;
pub mod conda;
mod installed;
mod official;
mod prune;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;
use jlkiln_dist::client::install::VerifiedJulia;
use jlkiln_dist::files;
use jlkiln_matrix::Digest;
use jlkiln_matrix::pkg::lock::{JuliaPin, JuliaSource};
use jlkiln_matrix::series::Series;
use jlkiln_matrix::version::Version;

pub use self::choose::{
    choose, obtain, obtain_exactly, obtain_for, pin_for_platform, same_version_here,
    series_on_offer,
};
pub use self::prune::{prune, remove};
use crate::host::{self, tree};
use crate::inspect::binary::file_name;
use crate::{Context, elf};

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
    sha256: Digest,
    download: Download,
}

#[derive(Clone, Debug)]
enum Download {
    Archive {
        url: String,
        size: u64,
    },
    #[cfg(unix)]
    Conda {
        build: String,
    },
}

impl Offer {
    /// conda's build string.
    fn build(&self) -> Option<&str> {
        match &self.download {
            Download::Archive { .. } => None,
            #[cfg(unix)]
            Download::Conda { build } => Some(build),
        }
    }
}

fn runtime_file(prefix: &Path) -> PathBuf {
    prefix.join(host::PLATFORM.runtime_path())
}

/// Changes whenever the runtime or the sysimage at `prefix` is replaced or written to.
pub fn stamp(prefix: &Path) -> Option<String> {
    let image = stamp_of(&prefix.join(host::PLATFORM.image_path())).unwrap_or_default();
    Some(format!("{} {image}", stamp_of(&runtime_file(prefix))?))
}

fn stamp_of(file: &Path) -> Option<String> {
    let file = file.metadata().ok()?;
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
        let (build, libraries) = conda::identify(prefix).unzip();
        let pin = JuliaPin {
            version,
            platform: host::PLATFORM,
            source,
            build,
            sha256: None,
            runtime,
            libraries: libraries.unwrap_or_default(),
        };
        Some(Self { prefix: prefix.into(), pin })
    }

    pub fn julia(&self) -> Command {
        let mut command = Command::new(self.prefix.join(self.pin.platform.julia_path()));
        command.args(["--startup-file=no", "--history-file=no", "--color=no"]);
        command
    }

    pub fn library_folders(&self) -> [PathBuf; 2] {
        [self.prefix.join("lib/julia"), self.prefix.join(if cfg!(windows) { "bin" } else { "lib" })]
    }

    /// Julia's own sysimage.
    pub fn stock_image(&self) -> PathBuf {
        self.prefix.join(self.pin.platform.image_path())
    }

    /// The depot that holds the caches of the standard libraries.
    pub fn own_depot(&self) -> PathBuf {
        self.prefix.join("share/julia")
    }

    /// Whether jlkiln installed it, from a download whose checksum it verified.
    pub fn is_downloaded(&self) -> bool {
        self.prefix.join(PIN_FILE).exists()
    }

    /// Lets a Julia that jlkiln installed start on glibc 2.41. Any other is its owner's to change.
    fn drop_executable_stacks(&self) -> std::io::Result<()> {
        if !self.is_downloaded() {
            return Ok(());
        }
        for library in self.library_folders().iter().flat_map(|folder| tree::entries(folder)) {
            if !elf::has_needless_stack(&file_name(&library)) || library.is_symlink() {
                continue;
            }
            let mut bytes = fs::read(&library)?;
            if elf::drop_executable_stack(&mut bytes).is_some() {
                // It is replaced and not changed, since conda links its files to those in its cache.
                let permissions = fs::metadata(&library)?.permissions();
                files::replace_with(&library, |file| {
                    file.write_all(&bytes).and_then(|()| file.set_permissions(permissions))
                })?;
            }
        }
        Ok(())
    }

    pub fn stdlib(&self) -> PathBuf {
        self.prefix.join(format!("share/julia/stdlib/v{}", self.series()))
    }

    pub fn series(&self) -> Series {
        Series::of(&self.pin.version)
    }

    pub fn verified(&self) -> Option<VerifiedJulia> {
        Some(VerifiedJulia { prefix: self.prefix.clone(), stamp: stamp(&self.prefix)? })
    }
}

/// Every Julia that is on this machine already, from the sources that are allowed.
pub fn present(context: &Context) -> Vec<Toolchain> {
    context.julia_sources.iter().flat_map(|source| present_from(context, *source)).collect()
}

fn present_from(context: &Context, source: JuliaSource) -> Vec<Toolchain> {
    if source == JuliaSource::Installed {
        return installed::prefixes()
            .iter()
            .filter_map(|prefix| Toolchain::inspect(prefix, source))
            .collect();
    }
    downloaded(context).filter(|toolchain| toolchain.pin.source == source).collect()
}

/// The Julias that jlkiln has downloaded.
pub fn downloaded(context: &Context) -> impl Iterator<Item = Toolchain> + use<> {
    let read = |prefix: PathBuf| Some(Toolchain { pin: read_pin(&prefix)?, prefix });
    tree::entries(&context.home.toolchains()).filter_map(read)
}

/// The pin of a Julia that jlkiln has downloaded.
fn read_pin(prefix: &Path) -> Option<JuliaPin> {
    let file = prefix.join(PIN_FILE);
    let mut pin: JuliaPin = serde_json::from_slice(&fs::read(&file).ok()?).ok()?;
    // A pin of format 1 lacks the checksums of conda's libraries. conda's records are slow to read,
    // so the pin is completed for good, unless it is read-only.
    if pin.is_condas() && pin.libraries.checksums.is_empty() {
        pin.libraries = conda::identify(prefix).unwrap_or_default().1;
        let _ = files::replace(&file, &serde_json::to_vec(&pin).expect("plain data"));
    }
    Some(pin)
}
