//! What a program did, seen from outside it.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;
use jlkiln_supervise::{Process, Stream, Watcher};

use crate::Result;

pub(super) struct Observer {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    looks_for_gpu: bool,
    pub gpu_use: Option<String>,
}

impl Observer {
    pub fn new(looks_for_gpu: bool) -> Self {
        Self { stdout: Vec::new(), stderr: Vec::new(), looks_for_gpu, gpu_use: None }
    }
}

impl Watcher for Observer {
    fn output(&mut self, stream: Stream, bytes: &[u8]) {
        if stream == Stream::Out { &mut self.stdout } else { &mut self.stderr }.extend_from_slice(bytes);
    }

    /// The driver maps its memory manager's device into a process when it creates a CUDA context. Loading
    /// the driver, `cuInit` and listing devices do not.
    fn sample(&mut self, processes: &[Process], _: u64) -> bool {
        if self.looks_for_gpu && self.gpu_use.is_none() {
            let has_context = |process: &&Process| {
                let maps = std::fs::read(format!("/proc/{}/maps", process.id)).unwrap_or_default();
                memchr::memmem::find(&maps, b"/dev/nvidia-uvm").is_some()
            };
            let user = processes.iter().filter(|process| process.name != "bwrap").find(has_context);
            self.gpu_use =
                user.map(|process| format!("`{}` held a CUDA context: it mapped /dev/nvidia-uvm", process.name));
        }
        self.looks_for_gpu && self.gpu_use.is_none()
    }
}

/// Has glibc's loader write down every library that it loads. Sampling would miss those of a short program.
pub(super) fn trace_loading(command: &mut Command, folder: &Path) {
    command.env("LD_DEBUG", "files").env("LD_DEBUG_OUTPUT", folder.join("process"));
}

/// The libraries that Julia's processes loaded. Other programs that they ran are the system's affair.
pub(super) fn loaded_libraries(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut libraries = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        // One process may run several programs in turn, and each one's first libraries come before its name.
        let (mut pending, mut is_julia) = (Vec::new(), false);
        for line in BufReader::new(fs::File::open(entry?.path())?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            if let Some((_, path)) = line.split_once("calling init: ") {
                pending.push(PathBuf::from(path));
            } else if let Some((_, program)) = line.split_once("transferring control: ") {
                is_julia = program.ends_with("/julia");
                libraries.extend(pending.drain(..).filter(|_| is_julia));
            } else if line.contains("opening file=") {
                libraries.extend(pending.drain(..).filter(|_| is_julia));
            }
        }
    }
    Ok(libraries)
}
