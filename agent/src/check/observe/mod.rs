//! What a program did, seen from outside it.

#[cfg(unix)]
mod launches;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use jlkiln_runner::Result;
use jlkiln_supervise::{Process, Stream, Watcher};

#[derive(Default)]
pub(super) struct Loaded {
    /// Those of Julia's processes. The libraries of other programs are the system's affair.
    pub libraries: BTreeSet<PathBuf>,
    /// Each by the name that it was started with.
    pub programs: BTreeSet<PathBuf>,
}

pub(super) struct Observer {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    looks_for_gpu: bool,
    /// How a process was seen to hold a CUDA context.
    pub context_seen: Option<String>,
    loads: system::Loads,
    #[cfg(unix)]
    counter: Option<launches::LaunchCounter>,
}

impl Observer {
    /// Prepares to watch `command`, which may write its traces to `folder`.
    pub fn new(command: &mut Command, folder: &Path, looks_for_gpu: bool) -> Result<Self> {
        Ok(Self {
            stdout: Vec::new(),
            stderr: Vec::new(),
            looks_for_gpu,
            context_seen: None,
            loads: system::Loads::trace(command, &folder.join("loaded"))?,
            #[cfg(unix)]
            counter: looks_for_gpu
                .then(|| launches::LaunchCounter::attach(command, folder))
                .transpose()?,
        })
    }

    /// `None` if they were not counted.
    pub fn kernel_launches(&self) -> Option<u64> {
        #[cfg(unix)]
        return self.counter.as_ref()?.read();
        #[cfg(windows)]
        None
    }

    pub fn loaded(&self) -> Result<Loaded> {
        self.loads.read()
    }
}

impl Watcher for Observer {
    fn output(&mut self, stream: Stream, bytes: &[u8]) {
        match stream {
            Stream::Out => self.stdout.extend_from_slice(bytes),
            Stream::Err => self.stderr.extend_from_slice(bytes),
        }
    }

    fn sample(&mut self, processes: &[Process], _: u64) -> bool {
        self.loads.sample(processes);
        if self.looks_for_gpu && self.context_seen.is_none() {
            self.context_seen = system::cuda_context(processes);
        }
        self.looks_for_gpu && self.context_seen.is_none()
    }
}
