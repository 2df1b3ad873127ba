//! Windows from Linux: type-checking for it, and running tests under Wine.
//!
//! Microsoft's target is linked against MinGW's libraries. That is good for tests, and not for
//! releases.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use jlkiln_testkit::wine::{self, C_COMPILER, TARGET, folder as rig};
use serde_json::json;

use crate::{cargo, output, run};

const MINGW: &str = "x86_64-w64-mingw32";
const SYSTEM_LIBRARIES: &str = "advapi32 bcrypt cfgmgr32 crypt32 dbghelp kernel32 msvcrt ntdll user32 userenv winpthread ws2_32";

fn lld() -> Result<String> {
    let libraries = output(Command::new("rustc").args(["--print", "target-libdir"]))?;
    Ok(Path::new(&libraries).with_file_name("bin/rust-lld").display().to_string())
}

/// The standard library for Windows, whose version must be the compiler's.
fn standard_library() -> Result<PathBuf> {
    let banner = output(Command::new("rustc").arg("--version"))?;
    let version = banner.split(' ').nth(1).context("rustc gave no version")?;
    let folder = rig().join(format!("std-{version}"));
    if !folder.join("lib/rustlib").join(TARGET).exists() {
        run(crate::tools::conda_create(&folder)
            .args(["--no-deps", &format!("rust-std-{TARGET}={version}")]))?;
    }
    Ok(folder)
}

fn make_rig() -> Result<()> {
    let has_libraries =
        SYSTEM_LIBRARIES.split(' ').all(|name| rig().join(format!("{name}.lib")).exists());
    if has_libraries && rig().join("bcryptprimitives.dll").exists() {
        return Ok(());
    }
    fs::create_dir_all(rig())?;
    for name in SYSTEM_LIBRARIES.split(' ') {
        fs::copy(format!("/usr/{MINGW}/lib/lib{name}.a"), rig().join(format!("{name}.lib")))?;
    }
    fs::write(rig().join("legacy_stdio_definitions.lib"), "!<arch>\n")?;
    fs::write(rig().join("runtime.s"), include_str!("runtime.s"))?;
    fs::write(rig().join("random.c"), include_str!("random.c"))?;
    fs::write(rig().join("unwind.def"), "LIBRARY msvcrt.dll\nEXPORTS\n__CxxFrameHandler3\n")?;
    // C code in dependencies is archived with Microsoft's flags.
    fs::write(
        rig().join("lib"),
        format!("#!/bin/sh\nexec '{}' -flavor link /lib \"$@\"\n", lld()?),
    )?;
    let steps = [
        "chmod +x lib".to_owned(),
        format!("{MINGW}-as runtime.s -o runtime.o"),
        format!("{MINGW}-dlltool -d unwind.def -l libunwind.a"),
        format!("{C_COMPILER} -shared random.c -o bcryptprimitives.dll -ladvapi32"),
    ];
    run(Command::new("sh").args(["-ec", &steps.join("\n")]).current_dir(rig()))
}

/// Installs whatever [`command`] needs and this machine lacks.
pub fn prepare() -> Result<()> {
    crate::tools::install()?;
    make_rig()?;
    standard_library().map(drop)
}

/// `cargo SUBCOMMAND` for Windows. What it builds runs under Wine.
///
/// Clippy compiles our own crates, and denies warnings. One pass over the dependencies then serves
/// lints and tests.
pub fn command(subcommand: &str, arguments: &[&str]) -> Result<Command> {
    prepare()?;
    let in_rig = |name: &str| rig().join(name).display().to_string();
    let mut link =
        ["-lldmingw", "/entry:mainCRTStartup", "/subsystem:console"].map(String::from).to_vec();
    link.push("/alternatename:__image_base__=__ImageBase".into());
    link.extend(
        ["crt2.o", "libmingw32.a", "libmingwex.a"].map(|file| format!("/usr/{MINGW}/lib/{file}")),
    );
    link.extend([
        in_rig("runtime.o"),
        in_rig("libunwind.a"),
        output(Command::new(C_COMPILER).arg("-print-libgcc-file-name"))?,
    ]);
    let mut flags =
        vec![format!("--sysroot={}", standard_library()?.display()), format!("-L{}", in_rig(""))];
    // No large image passes through Wine, so no dependency is worth optimising.
    flags.extend(["-Clinker-flavor=lld-link", "-Dwarnings", "-Copt-level=0"].map(String::from));
    flags.extend(link.iter().map(|argument| format!("-Clink-arg={argument}")));

    let mut command = cargo(&[subcommand, "--locked", "--target", TARGET]);
    for (key, value) in
        [("linker", json!(lld()?)), ("runner", json!("wine")), ("rustflags", json!(flags))]
    {
        command.arg("--config").arg(format!("target.{TARGET}.{key} = {value}"));
    }
    command
        .args(arguments)
        .env(format!("CC_{TARGET}"), C_COMPILER)
        .env(format!("AR_{TARGET}"), in_rig("lib"));
    command.env("AWS_LC_SYS_PREBUILT_NASM", "1");
    command.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver").envs(wine::variables());
    Ok(command)
}
