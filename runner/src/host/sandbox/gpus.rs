//! Giving a child the GPUs of a host, or none.

use std::path::Path;

use fs_err as fs;
use jlkiln_dist::files::{self, RealPath};

use super::Sandbox;
use crate::Result;
use crate::host::{Host, gpu};
use crate::inspect::binary::file_name;

impl Sandbox {
    pub fn hide_gpus(&mut self) {
        self.gpu = false;
        // Windows takes an empty variable for one that is not set.
        self.set("CUDA_VISIBLE_DEVICES", if cfg!(windows) { "-1" } else { "" });
    }

    /// Shows the devices, and the driver's libraries alone: none of a toolkit that may lie beside
    /// them. The links to those go under `own`, which the child must be able to read.
    pub fn show_gpus(&mut self, host: &Host, own: &Path) -> Result<()> {
        gpu::create_device_files();
        self.gpu = true;
        self.inherit(&["CUDA_DEVICE_ORDER"]);
        self.set("CUDA_VISIBLE_DEVICES", host.gpu_ids.join(","));
        let folder = own.join("driver");
        files::remove_tree(&folder)?;
        fs::create_dir_all(&folder)?;
        for library in gpu::driver_libraries() {
            let real = library.real_path()?;
            let place = own.with_file_name("driver").join(file_name(&real));
            let seen = self.read_elsewhere(&real, &place);
            files::link(&seen, &folder.join(file_name(&library)))?;
        }
        self.append("LD_LIBRARY_PATH", &folder);
        Ok(())
    }
}
