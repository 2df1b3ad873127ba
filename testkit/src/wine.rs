//! Running Windows programs under Wine, with the files that `cargo xtask test` prepares.

use std::path::{Path, PathBuf};

pub const TARGET: &str = "x86_64-pc-windows-msvc";
pub const C_COMPILER: &str = "x86_64-w64-mingw32-gcc-win32";

/// Holds Wine's own files, and what linking for Windows takes.
pub fn folder() -> PathBuf {
    crate::tools().join("windows")
}

/// `path` as a Windows program names it.
pub fn path(path: &Path) -> String {
    format!("Z:{}", path.display()).replace('/', "\\")
}

pub fn variables() -> [(&'static str, String); 5] {
    [
        ("WINEPREFIX", folder().join("wine").display().to_string()),
        ("WINEPATH", path(&folder())),
        ("WINEDEBUG", "-all".into()),
        ("WINEDLLOVERRIDES", "mscoree,mshtml,winedbg.exe=".into()),
        ("LC_ALL", "C.UTF-8".into()),
    ]
}
