//! This machine: what it really is, where its state lies, and how a child process is confined.

pub mod disk;
pub mod eviction;
mod gpu;
pub mod home;
pub mod sandbox;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
pub mod tree;

use std::path::{Path, PathBuf};

use jlkiln_dist::files::RealPath;
use jlkiln_matrix::record::machine::Machine;
use jlkiln_matrix::system::os::Platform;

#[cfg(windows)]
pub use self::gpu::gpu_users;
pub use self::system::os;
use crate::{Error, Result};

/// Somewhere that jobs can run: this machine, a root file system on it, or an agent's share of
/// either.
#[derive(Clone, Debug)]
pub struct Host {
    pub machine: Machine,
    pub root: Option<PathBuf>,
    /// How `CUDA_VISIBLE_DEVICES` names each of the machine's GPUs.
    pub gpu_ids: Vec<String>,
    /// The most memory that a job may take.
    pub memory: u64,
}

impl Host {
    /// What a job may take right now without pushing anything else out.
    pub fn free_memory(&self) -> u64 {
        system::free_memory().min(self.memory)
    }

    /// This host, with no GPU but one.
    pub fn with_gpu(&self, index: usize) -> Self {
        let machine =
            Machine { gpus: vec![self.machine.gpus[index].clone()], ..self.machine.clone() };
        Self { machine, gpu_ids: vec![self.gpu_ids[index].clone()], ..self.clone() }
    }
}

/// The machine of each host, for the rules of placement.
pub fn machines(hosts: &[Host]) -> Vec<&Machine> {
    hosts.iter().map(|host| &host.machine).collect()
}

/// This machine, and then each of `roots`.
pub fn hosts(roots: &[PathBuf]) -> Result<Vec<Host>> {
    let own = host();
    let mut hosts = vec![own.clone()];
    for root in roots {
        let unusable = || {
            let advice =
                "It needs a Linux host, etc/os-release and glibc. `debootstrap` makes one.";
            Error::Usage(format!("{} is not a root file system. {advice}", root.display()))
        };
        let root = root.real_path().map_err(|_| unusable())?;
        let os = system::os_of(&root).ok_or_else(unusable)?;
        let glibc = system::glibc_of(&root).ok_or_else(unusable)?;
        let machine = Machine {
            os,
            glibc: Some(glibc),
            root_on: Some(own.machine.os.clone()),
            ..own.machine.clone()
        };
        hosts.push(Host { machine, root: Some(root), ..own.clone() });
    }
    Ok(hosts)
}

pub fn host() -> Host {
    let devices = gpu::devices().unwrap_or_default();
    let (gpus, gpu_ids) = devices.gpus.into_iter().unzip();
    let machine = Machine {
        os: os(),
        glibc: system::glibc_of(Path::new("/")),
        kernel: system::kernel(),
        cpu: system::processor().unwrap_or_else(|| std::env::consts::ARCH.into()),
        cpu_level: cpu_level(),
        cores: cores(),
        memory: system::memory(),
        gpus,
        driver: devices.driver,
        root_on: None,
    };
    Host { machine, root: None, gpu_ids, memory: u64::MAX }
}

/// The platform that this program was built for.
pub const PLATFORM: Platform = cfg_select! {
    all(target_os = "linux", target_arch = "x86_64") => Platform::LinuxX64,
    all(target_os = "linux", target_arch = "aarch64") => Platform::LinuxArm64,
    all(target_os = "windows", target_arch = "x86_64") => Platform::WindowsX64,
    _ => compile_error!("jlkiln runs on Linux for x86-64 or 64-bit Arm, and on Windows for x86-64"),
};

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The processors that Julia counts in `Sys.CPU_THREADS`, whether or not this process may use them.
pub fn online_processors() -> usize {
    #[cfg(unix)]
    // SAFETY: `sysconf` takes no pointer.
    return usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).unwrap_or(1);
    #[cfg(windows)]
    cores()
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

/// The first program called `name` on `PATH`.
pub fn program(name: &str) -> Option<PathBuf> {
    which::which(name).ok()
}
