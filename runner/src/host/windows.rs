//! What Windows says of itself.

use std::path::Path;

use jlkiln_matrix::system::os::Os;
use jlkiln_matrix::version::Glibc;
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use winreg::RegKey;
use winreg::enums::HKEY_LOCAL_MACHINE;

pub(super) const NVML: &str = "nvml.dll";
const VERSION: &str = r"SOFTWARE\Microsoft\Windows NT\CurrentVersion";

fn registry(key: &str, name: &str) -> Option<String> {
    RegKey::predef(HKEY_LOCAL_MACHINE).open_subkey(key).and_then(|key| key.get_value(name)).ok()
}

/// By the build number, since Windows 11 calls itself Windows 10 in the registry.
pub fn os() -> Os {
    let is_server =
        registry(VERSION, "InstallationType").is_some_and(|kind| kind.contains("Server"));
    Os::windows(kernel().parse().unwrap_or(0), is_server)
}

pub(super) fn os_of(_: &Path) -> Option<Os> {
    None
}

pub(super) fn glibc_of(_: &Path) -> Option<Glibc> {
    None
}

pub(super) fn kernel() -> String {
    registry(VERSION, "CurrentBuildNumber").unwrap_or_default()
}

pub(super) fn processor() -> Option<String> {
    Some(
        registry(r"HARDWARE\DESCRIPTION\System\CentralProcessor\0", "ProcessorNameString")?
            .trim()
            .into(),
    )
}

fn status() -> MEMORYSTATUSEX {
    let mut status =
        MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: `status` states its own size.
    unsafe { GlobalMemoryStatusEx(&mut status) };
    status
}

pub(super) fn memory() -> u64 {
    status().ullTotalPhys
}

/// With the page file. Windows refuses an allocation only when that is full too.
pub(super) fn free_memory() -> u64 {
    status().ullAvailPageFile
}
