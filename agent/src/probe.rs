//! Finding out what a machine really is.

use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_matrix::machine::{Gpu, Machine};
use jlkiln_matrix::os::Os;
use jlkiln_matrix::version::{Capability, Driver, Glibc};
use nvml_wrapper::Nvml;

use crate::scan::{binary, libraries};
use crate::{Error, Result};

/// Somewhere that jobs can run: this machine, or a root file system on it.
#[derive(Clone, Debug)]
pub struct Host {
    pub machine: Machine,
    pub root: Option<PathBuf>,
}

/// This machine, and then each of `roots`.
pub fn hosts(roots: &[PathBuf]) -> Result<Vec<Host>> {
    let own = machine();
    let mut hosts = vec![Host { machine: own.clone(), root: None }];
    for root in roots {
        let unusable = || {
            let advice = "It needs etc/os-release and glibc. `debootstrap` makes one.";
            Error::Usage(format!("{} is not a root file system. {advice}", root.display()))
        };
        let root = root.canonicalize().map_err(|_| unusable())?;
        let (os, glibc) = os_of(&root).zip(glibc_of(&root)).ok_or_else(unusable)?;
        let machine = Machine { os, glibc: Some(glibc), root_on: Some(own.os.clone()), ..own.clone() };
        hosts.push(Host { machine, root: Some(root) });
    }
    Ok(hosts)
}

pub fn machine() -> Machine {
    let (gpus, driver) = gpus().unwrap_or_default();
    Machine {
        os: os(),
        glibc: glibc_of(Path::new("/")),
        kernel: rustix::system::uname().release().to_string_lossy().into(),
        cpu: field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into()),
        cpu_level: cpu_level(),
        cores: cores(),
        memory: kilobytes("MemTotal").min(group_limit()),
        gpus,
        driver,
        root_on: None,
    }
}

pub fn os() -> Os {
    os_of(Path::new("/")).unwrap_or_else(|| named("linux").expect("a plain name"))
}

fn named(name: &str) -> Option<Os> {
    format!("{name}{}", if cfg!(target_arch = "aarch64") { "-arm" } else { "" }).parse().ok()
}

fn os_of(root: &Path) -> Option<Os> {
    // In a root, an absolute link in etc would lead to the host's file.
    let own = |path: &PathBuf| path.canonicalize().is_ok_and(|real| real.starts_with(root));
    let path = ["etc/os-release", "usr/lib/os-release"].into_iter().map(|name| root.join(name)).find(own)?;
    let text = fs::read_to_string(path).ok()?;
    let value = |key: &str| Some(text.lines().find_map(|line| line.strip_prefix(key))?.trim_matches(['"', '\'']));
    let (family, release) = (value("ID=")?, value("VERSION_ID="));
    let release = match family {
        "rhel" | "rocky" | "almalinux" => release.and_then(|release| release.split('.').next()),
        _ => release,
    };
    named(&release.map_or_else(|| family.into(), |release| format!("{family}-{release}")))
}

fn glibc_of(root: &Path) -> Option<Glibc> {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders = [multiarch.as_str(), "lib64", "lib"]
        .into_iter()
        .flat_map(|name| [root.join("usr").join(name), root.join(name)]);
    folders.into_iter().find_map(|folder| binary::glibc_release(&folder.join("libc.so.6")))
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().into()))
}

fn kilobytes(name: &str) -> u64 {
    field("/proc/meminfo", name).and_then(|text| text.trim_end_matches(" kB").parse::<u64>().ok()).unwrap_or(0) * 1024
}

/// A container's memory limit, which `/proc/meminfo` does not show.
fn group_limit() -> u64 {
    let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    files.iter().filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min().unwrap_or(u64::MAX)
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// What a job may take right now without pushing anything else out.
pub(crate) fn free_memory() -> u64 {
    (kilobytes("MemAvailable") + kilobytes("SwapFree")).min(group_limit())
}

fn cpu_level() -> Option<u8> {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        let levels = [
            has!("sse4.2") && has!("popcnt"),
            has!("avx2") && has!("fma") && has!("bmi2"),
            has!("avx512f") && has!("avx512bw") && has!("avx512vl"),
        ];
        Some(1 + levels.into_iter().take_while(|reached| *reached).count() as u8)
    }
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// The GPUs that `CUDA_VISIBLE_DEVICES` leaves, and the driver. NVML is loaded only now, if it exists.
fn gpus() -> Option<(Vec<Gpu>, Option<Driver>)> {
    let nvml = Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init().ok()?;
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    let describe = |index: u32| {
        let device = nvml.device_by_index(index).ok()?;
        let uuid = device.uuid().unwrap_or_default();
        let names_it = |name: &str| {
            name == index.to_string()
                || (name.starts_with("GPU-") && uuid.starts_with(name))
                || name.starts_with("MIG-")
        };
        visible.as_ref().is_none_or(|list| list.split(',').map(str::trim).any(names_it)).then_some(())?;
        let capability = device.cuda_compute_capability().ok()?;
        Some(Gpu {
            name: device.name().ok()?,
            capability: Capability(capability.major as u32, capability.minor as u32),
            memory: device.memory_info().map_or(0, |memory| memory.total),
        })
    };
    let driver = nvml.sys_driver_version().ok().and_then(|version| version.parse().ok());
    Some(((0..nvml.device_count().ok()?).filter_map(describe).collect(), driver))
}

/// The first file called `name` on `PATH`.
pub fn program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// The NVIDIA driver's own libraries, which belong to the host whatever root a job runs in.
pub(crate) fn driver_libraries() -> Vec<PathBuf> {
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
    let folder = folders.find(|folder| folder.join("libcuda.so.1").exists() && !folder.ends_with("stubs"));
    let entries = folder.and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(|path| path.exists() && libraries::is_driver_library(&binary::file_name(path)))
        .collect()
}
