//! What a program did, seen from outside it.

#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use jlkiln_supervise::{Process, Stream, Watcher};

use crate::Result;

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
    pub gpu_use: Option<String>,
    loads: system::Loads,
}

impl Observer {
    /// Prepares to watch `command`, which may write its traces to `folder`.
    pub fn new(command: &mut Command, folder: &Path, looks_for_gpu: bool) -> Self {
        let loads = system::Loads::trace(command, folder);
        Self { stdout: Vec::new(), stderr: Vec::new(), looks_for_gpu, gpu_use: None, loads }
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
        if self.looks_for_gpu && self.gpu_use.is_none() {
            self.gpu_use = system::gpu_use(processes);
        }
        self.looks_for_gpu && self.gpu_use.is_none()
    }
}
