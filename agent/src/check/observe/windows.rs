//! What Windows shows of a program's libraries and its use of a GPU.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use jlkiln_runner::{Result, host};
use jlkiln_supervise::Process;

use super::Loaded;

pub(super) fn cuda_context(processes: &[Process]) -> Option<String> {
    let users = host::gpu_users();
    let user = processes.iter().find(|process| users.contains(&process.id))?;
    Some(format!("`{}` held a CUDA context: the driver listed it", user.name))
}

/// Windows' loader keeps no trace, so a library that is loaded in a program's last moments can be
/// missed.
pub(super) struct Loads(BTreeSet<PathBuf>);

impl Loads {
    pub fn trace(_: &mut Command, _: &Path) -> Result<Self> {
        Ok(Self(BTreeSet::new()))
    }

    pub fn sample(&mut self, processes: &[Process]) {
        self.0.extend(
            processes
                .iter()
                .filter(|process| process.name == "julia")
                .flat_map(jlkiln_supervise::libraries),
        );
    }

    /// No program is listed, since `PATH` has only Windows' own.
    pub fn read(&self) -> Result<Loaded> {
        // jlkiln itself loads only Windows' own. Any other that it has was injected, as an antivirus
        // does with every process.
        let own = Process { id: std::process::id(), ..Process::default() };
        let mut injected = BTreeSet::from_iter(jlkiln_supervise::libraries(&own));
        injected.retain(|library| !host::sandbox::is_system_path(library));
        Ok(Loaded { libraries: &self.0 - &injected, ..Loaded::default() })
    }
}
