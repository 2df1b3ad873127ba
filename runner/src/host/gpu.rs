//! NVIDIA's GPUs and driver. NVML is loaded only when it is asked, if it exists.

use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;
use jlkiln_matrix::record::machine::Gpu;
use jlkiln_matrix::version::{Capability, Driver};
use nvml_wrapper::Nvml;

use crate::inspect::{binary, libraries};

fn nvml() -> Option<Nvml> {
    Nvml::builder().lib_path(super::system::NVML.as_ref()).init().ok()
}

#[derive(Default)]
pub(super) struct Devices {
    /// Each with what `CUDA_VISIBLE_DEVICES` must say to leave only that one.
    pub gpus: Vec<(Gpu, String)>,
    pub driver: Option<Driver>,
}

/// The GPUs that `CUDA_VISIBLE_DEVICES` leaves, and the driver.
pub(super) fn devices() -> Option<Devices> {
    let nvml = nvml()?;
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    let describe = |index: u32| {
        let device = nvml.device_by_index(index).ok()?;
        let uuid = device.uuid().unwrap_or_else(|_| index.to_string());
        let names_it = |name: &&str| {
            *name == index.to_string()
                || (name.starts_with("GPU-") && uuid.starts_with(name))
                || name.starts_with("MIG-")
        };
        let named = visible
            .as_deref()
            .map_or(Some(""), |list| list.split(',').map(str::trim).find(names_it))?;
        let capability = device.cuda_compute_capability().ok()?;
        let gpu = Gpu {
            name: device.name().ok()?,
            capability: Capability(capability.major as u32, capability.minor as u32),
            memory: device.memory_info().map_or(0, |memory| memory.total),
        };
        Some((gpu, if named.starts_with("MIG-") { named.into() } else { uuid }))
    };
    let driver = nvml.sys_driver_version().ok().and_then(|version| version.parse().ok());
    Some(Devices { gpus: (0..nvml.device_count().ok()?).filter_map(describe).collect(), driver })
}

/// The processes that hold a CUDA context.
#[cfg(windows)]
pub fn gpu_users() -> Vec<u32> {
    static NVML: std::sync::LazyLock<Option<Nvml>> = std::sync::LazyLock::new(nvml);
    let Some(nvml) = NVML.as_ref() else { return Vec::new() };
    let devices =
        (0..nvml.device_count().unwrap_or(0)).filter_map(|index| nvml.device_by_index(index).ok());
    devices
        .flat_map(|device| device.running_compute_processes().unwrap_or_default())
        .map(|user| user.pid)
        .collect()
}

/// After a boot, some exist only once a program has used CUDA. The driver then runs this helper as
/// root, which it cannot do from a sandbox.
pub(super) fn create_device_files() {
    if !Path::new("/dev/nvidia-uvm").exists()
        && let Some(helper) = super::program("nvidia-modprobe")
    {
        let mut command = Command::new(helper);
        command.args(["--unified-memory", "--create-nvidia-device-file=0"]).env_clear();
        tracing::debug!(outcome = ?command.output(), "creating the GPU's device files");
    }
}

/// The NVIDIA driver's own libraries, which belong to the host whatever root a job runs in.
pub(super) fn driver_libraries() -> Vec<PathBuf> {
    let search = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let usual = [
        "/usr/lib/x86_64-linux-gnu",
        "/usr/lib/aarch64-linux-gnu",
        "/usr/lib64",
        "/usr/lib",
        "/usr/local/nvidia/lib64",
        "/usr/lib/wsl/lib",
    ];
    let mut folders = std::env::split_paths(&search).chain(usual.map(PathBuf::from));
    let folder =
        folders.find(|folder| folder.join("libcuda.so.1").exists() && !folder.ends_with("stubs"));
    let entries =
        folder.and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(|path| path.exists() && libraries::is_driver_library(&binary::file_name(path)))
        .collect()
}
