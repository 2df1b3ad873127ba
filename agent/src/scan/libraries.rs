//! Names: which libraries every machine has, and which symbols only a device has.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// The GPU driver's libraries, which must come from the host.
pub(crate) fn is_driver_library(name: &str) -> bool {
    ["libcuda.so", "libcudadebugger.so", "libnvidia-", "libnvcuvid.so", "libdxcore.so", "nvcuda.dll"]
        .iter()
        .any(|start| name.starts_with(start))
}

/// The system's own libraries. Julia takes the host's libstdc++ on purpose when that is the newer one.
pub(crate) fn is_system_library(name: &str) -> bool {
    static SYSTEM: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^(ld-|linux-vdso|lib(c|m|dl|pthread|rt|util|resolv|anl|nsl|mvec|nss_\w+|stdc\+\+|gcc_s)[-.0-9]*\.so|/usr/lib/|/System/)",
            r"|(?i)^(api-ms-.*|kernel32|ntdll|msvcrt|ucrtbase|advapi32|user32|gdi32|shell32|ole32|oleaut32|ws2_32|psapi|iphlpapi",
            r"|userenv|dbghelp|secur32|bcrypt|crypt32|winhttp|winmm|shlwapi|version|wldap32|normaliz|rpcrt4)\.dll$",
        ))
    });
    SYSTEM.is_match(name) || is_driver_library(name)
}

/// What a sysimage gets from the Julia that loads it.
pub(crate) fn is_julia_library(name: &str) -> bool {
    ["libjulia", "libopenlibm", "libgcc_s", "libssp", "libwinpthread"]
        .iter()
        .any(|start| name.trim_start_matches("@rpath/").starts_with(start))
}

/// The cause to report if `symbol` is left undefined in host code.
pub(crate) fn device_cause(symbol: &str) -> Option<&'static str> {
    const FAMILIES: [(&str, &str); 5] = [
        (r"^(llvm\.nvvm\.|__nv_|cuda[A-Z]|(sm|ptx)_(major|minor)$)", "gpu-intrinsic-leak-nvptx"),
        (r"^(llvm\.amdgcn\.|__(ocml|ockl|oclc)_)", "gpu-intrinsic-leak-amdgpu"),
        (r"^air\.", "gpu-intrinsic-leak-metal"),
        (r"^(llvm\.spv\.|(_Z\d+)?__spirv_|_Z\d+get_(global|local|group)_)", "gpu-intrinsic-leak-spirv"),
        (r"^(gpu_|julia\.gpu\.)", "gpu-runtime-symbols"),
    ];
    static SET: LazyLock<RegexSet> =
        LazyLock::new(|| RegexSet::new(FAMILIES.map(|(text, _)| text)).expect("valid patterns"));
    SET.is_match(symbol).then(|| SET.matches(symbol).iter().next().map(|index| FAMILIES[index].1))?
}
