//! Which libraries a machine has of its own, by their names.

use std::sync::LazyLock;

use regex::Regex;

/// The GPU driver's libraries, which must come from the host.
pub fn is_driver_library(name: &str) -> bool {
    [
        "libcuda.so",
        "libcudadebugger.so",
        "libnvidia-",
        "libnvcuvid.so",
        "libdxcore.so",
        "nvcuda.dll",
    ]
    .iter()
    .any(|start| name.starts_with(start))
}

/// The system's own libraries. Julia takes the host's libstdc++ on purpose when that is the newer
/// one.
pub fn is_system_library(name: &str) -> bool {
    static SYSTEM: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = concat!(
            r"^(ld-|linux-vdso|/usr/lib/|/System/)",
            r"|^lib(c|m|dl|pthread|rt|util|resolv|anl|nsl|mvec|nss_\w+|stdc\+\+|gcc_s)[-.0-9]*\.so",
            r"|(?i)^(api-ms-.*|kernel32|ntdll|msvcrt|ucrtbase|advapi32|user32|gdi32|shell32|ole32",
            r"|oleaut32|ws2_32|psapi|iphlpapi|userenv|dbghelp|secur32|bcrypt|crypt32|winhttp|winmm",
            r"|shlwapi|version|wldap32|normaliz|rpcrt4)\.dll$",
        );
        Regex::new(pattern).expect("a valid pattern")
    });
    SYSTEM.is_match(name) || is_driver_library(name)
}

/// What a sysimage gets from the Julia that loads it.
pub fn is_julia_library(name: &str) -> bool {
    ["libjulia", "libopenlibm", "libgcc_s", "libssp", "libwinpthread"]
        .iter()
        .any(|start| name.trim_start_matches("@rpath/").starts_with(start))
}
