//! What Linux says of itself, and of a root file system.

use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::files::RealPath;
use jlkiln_matrix::system::os::Os;
use jlkiln_matrix::version::Glibc;

use crate::inspect::binary;

pub(super) const NVML: &str = "libnvidia-ml.so.1";

pub fn os() -> Os {
    os_of(Path::new("/")).unwrap_or_else(|| named("linux").expect("a plain name"))
}

fn named(name: &str) -> Option<Os> {
    format!("{name}{}", if cfg!(target_arch = "aarch64") { "-arm" } else { "" }).parse().ok()
}

pub(super) fn os_of(root: &Path) -> Option<Os> {
    // In a root, an absolute link in etc would lead to the host's file.
    let own = |path: &PathBuf| path.real_path().is_ok_and(|real| real.starts_with(root));
    let path = ["etc/os-release", "usr/lib/os-release"]
        .into_iter()
        .map(|name| root.join(name))
        .find(own)?;
    let text = fs::read_to_string(path).ok()?;
    let value = |key: &str| {
        Some(text.lines().find_map(|line| line.strip_prefix(key))?.trim_matches(['"', '\'']))
    };
    let family = value("ID=")?;
    let release = value("VERSION_ID=");
    let release = match family {
        "rhel" | "rocky" | "almalinux" => release.and_then(|release| release.split('.').next()),
        _ => release,
    };
    named(&release.map_or_else(|| family.into(), |release| format!("{family}-{release}")))
}

pub(super) fn glibc_of(root: &Path) -> Option<Glibc> {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders = [multiarch.as_str(), "lib64", "lib"]
        .into_iter()
        .flat_map(|name| [root.join("usr").join(name), root.join(name)]);
    folders.into_iter().find_map(|folder| binary::glibc_release(&folder.join("libc.so.6")))
}

pub(super) fn kernel() -> String {
    rustix::system::uname().release().to_string_lossy().into()
}

pub(super) fn processor() -> Option<String> {
    field("/proc/cpuinfo", "model name")
}

pub(super) fn memory() -> u64 {
    kilobytes("MemTotal").min(group_limit())
}

pub(super) fn free_memory() -> u64 {
    (kilobytes("MemAvailable") + kilobytes("SwapFree")).min(group_limit())
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().into()))
}

fn kilobytes(name: &str) -> u64 {
    field("/proc/meminfo", name)
        .and_then(|text| text.trim_end_matches(" kB").parse::<u64>().ok())
        .unwrap_or(0)
        * 1024
}

/// A container's memory limit, which `/proc/meminfo` does not show.
fn group_limit() -> u64 {
    let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    files
        .iter()
        .filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
        .min()
        .unwrap_or(u64::MAX)
}
