//! The programs that the tests run. Julia itself is installed by jlkiln, as it is for a user.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
use jlkiln_testkit::{find_program, tools, wine};

use crate::{output, run};

/// Programs, each with its Debian packages.
const DEBIAN: [(&str, &str); 13] = [
    ("bwrap", "bubblewrap"),
    ("cc", "gcc"),
    ("chromedriver", "chromium-driver"),
    ("curl", "curl"),
    ("git", "git"),
    ("strace", "strace"),
    ("nats-server", "nats-server"),
    ("openssl", "openssl"),
    ("pkg-config", "pkgconf"),
    // The system's own, which needs no variables to start.
    ("/usr/bin/python3", "python3"),
    ("wine", "wine wine64"),
    // It reserves the addresses that Windows fixes. Without it, Linux now and then puts the heap
    // there, and a process fails to start with error 1359.
    ("/usr/lib/wine/wine64-preloader", "wine64-preloader"),
    (wine::C_COMPILER, "gcc-mingw-w64-x86-64-win32"),
];
/// Programs, each with its conda-forge package.
const CONDA: [(&str, &str); 6] = [
    ("act", "act"),
    ("actionlint", "actionlint"),
    ("cosign", "cosign"),
    ("garage", "garage"),
    ("minio", "minio-server"),
    ("pwsh", "powershell"),
];

fn missing<'a>(wanted: &[(&str, &'a str)]) -> Vec<&'a str> {
    let absent = wanted.iter().filter(|(program, _)| find_program(program).is_none());
    absent.flat_map(|(_, packages)| packages.split(' ')).collect()
}

/// A command that installs, in `prefix`, the packages that are added to it.
pub fn conda_create(prefix: &Path) -> Command {
    let mut command = Command::new("micromamba");
    command
        .args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ])
        .arg(prefix);
    command
}

pub fn install() -> Result<()> {
    let debian = missing(&DEBIAN);
    if !debian.is_empty() {
        if find_program("apt-get").is_none() || output(Command::new("id").arg("-u"))? != "0" {
            bail!("the tests need more programs. Run: sudo apt-get install {}", debian.join(" "));
        }
        run(Command::new("apt-get").args(["update", "-q"]))?;
        let install = ["install", "-q", "-y", "--no-install-recommends"];
        run(Command::new("apt-get")
            .args(install)
            .args(debian)
            .env("DEBIAN_FRONTEND", "noninteractive"))?;
    }
    if find_program("micromamba").is_none() {
        bail!(
            "the tests get Julia and MinIO through micromamba. Run: \
             \"$SHELL\" <(curl -L micro.mamba.pm/install.sh)"
        );
    }
    if !missing(&CONDA).is_empty() {
        run(conda_create(&tools().join("conda")).args(CONDA.map(|(_, package)| package)))?;
    }
    Ok(())
}
