//! Counting a program's kernel launches, by the library in `embedded/counter`.

use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;
use jlkiln_runner::Result;

/// The file of counts: that of the processes that were watched, and then that of their launches.
pub(super) struct LaunchCounter(PathBuf);

impl LaunchCounter {
    pub fn attach(command: &mut Command, folder: &Path) -> Result<Self> {
        let library = folder.join("counter.so");
        let counts = folder.join("counts");
        fs::write(&library, jlkiln_image::programs::COUNTER)?;
        fs::write(&counts, [0; 16])?;
        command.env("LD_AUDIT", library).env("JLKILN_COUNTS", &counts);
        Ok(Self(counts))
    }

    /// `None` if the loader would not take the library, so that no launch could be seen.
    pub fn read(&self) -> Option<u64> {
        let bytes = fs::read(&self.0).ok()?;
        let ([processes, launches], []) = bytes.as_chunks::<8>() else { return None };
        (u64::from_ne_bytes(*processes) > 0).then_some(u64::from_ne_bytes(*launches))
    }
}
