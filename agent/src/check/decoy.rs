//! The environment of a user who has another Julia, as after `module load julia` on a cluster. An app
//! must start all the same.

use std::path::{Path, PathBuf};

use jlkiln_dist::files;
use jlkiln_runner::Result;
use jlkiln_runner::host::tree;
use jlkiln_runner::inspect::binary::file_name;

/// Libraries that only Julia uses, so that a program of the system is not put off by a decoy.
const JULIAS_OWN: [&str; 5] =
    ["libjulia", "libopenlibm", "libblastrampoline", "libopenblas64_", "libdSFMT"];

/// A Julia whose libraries have the names of an app's, and cannot be loaded.
pub(super) struct Decoy(PathBuf);

impl Decoy {
    pub fn new(install: &Path, folder: PathBuf) -> Result<Self> {
        let decoy = Self(folder);
        for library in
            ["lib", "lib/julia"].iter().flat_map(|name| tree::entries(&install.join(name)))
        {
            let name = file_name(&library);
            if JULIAS_OWN.iter().any(|start| name.starts_with(start)) {
                files::replace(&decoy.libraries().join(name), b"")?;
            }
        }
        Ok(decoy)
    }

    /// For `LD_LIBRARY_PATH`.
    pub fn libraries(&self) -> PathBuf {
        self.0.join("lib")
    }

    /// For `JULIA_BINDIR`.
    pub fn programs(&self) -> PathBuf {
        self.0.join("bin")
    }
}
