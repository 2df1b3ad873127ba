//! What Linux shows of a program's libraries and its use of a GPU.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_runner::Result;
use jlkiln_supervise::Process;

use super::Loaded;

/// The driver maps its memory manager's device into a process when it creates a CUDA context.
/// Loading the driver, `cuInit` and listing devices do not. WSL 2 has one device for everything.
const DEVICES: [&str; 2] = ["/dev/nvidia-uvm", "/dev/dxg"];

pub(super) fn cuda_context(processes: &[Process]) -> Option<String> {
    processes.iter().filter(|process| process.name != "bwrap").find_map(|process| {
        let maps = std::fs::read(format!("/proc/{}/maps", process.id)).ok()?;
        let device =
            DEVICES.iter().find(|it| memchr::memmem::find(&maps, it.as_bytes()).is_some())?;
        Some(format!("`{}` held a CUDA context: it mapped {device}", process.name))
    })
}

pub(super) struct Loads(PathBuf);

impl Loads {
    /// Has glibc's loader write down every library that it loads. Sampling would miss those of a
    /// short program.
    pub fn trace(command: &mut Command, folder: &Path) -> Result<Self> {
        files::remove_tree(folder)?;
        fs::create_dir_all(folder)?;
        command.env("LD_DEBUG", "files").env("LD_DEBUG_OUTPUT", folder.join("process"));
        Ok(Self(folder.into()))
    }

    pub fn sample(&mut self, _: &[Process]) {}

    pub fn read(&self) -> Result<Loaded> {
        let mut libraries = BTreeSet::new();
        let mut programs = BTreeSet::new();
        for entry in fs::read_dir(&self.0)? {
            // One process may run several programs in turn, and each one's first libraries come
            // before its name.
            let mut pending = Vec::new();
            let mut is_julia = false;
            for line in BufReader::new(fs::File::open(entry?.path())?).split(b'\n') {
                let line = String::from_utf8_lossy(&line?).into_owned();
                if let Some((_, path)) = line.split_once("calling init: ") {
                    pending.push(PathBuf::from(path));
                    continue;
                }
                match line.split_once("transferring control: ") {
                    Some((_, program)) => {
                        is_julia = program.ends_with("/julia");
                        programs.insert(PathBuf::from(program));
                    }
                    None if line.contains("opening file=") => {}
                    None => continue,
                }
                let loaded = std::mem::take(&mut pending);
                if is_julia {
                    libraries.extend(loaded);
                }
            }
        }
        Ok(Loaded { libraries, programs })
    }
}
