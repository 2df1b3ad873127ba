//! The programs that the tests run. Julia itself is installed by jlkiln, as it is for a user.

use std::process::Command;

use anyhow::{Result, bail};
use jlkiln_testkit::{find_program, tools};

use crate::run;

/// Programs, each with its Debian package.
const DEBIAN: [(&str, &str); 5] =
    [("bwrap", "bubblewrap"), ("cc", "gcc"), ("chromedriver", "chromium-driver"), ("curl", "curl"), ("git", "git")];
/// Programs, each with its conda-forge package.
const CONDA: [(&str, &str); 3] = [("cosign", "cosign"), ("garage", "garage"), ("minio", "minio-server")];

fn missing<'a>(wanted: &[(&str, &'a str)]) -> Vec<&'a str> {
    wanted.iter().filter(|(program, _)| find_program(program).is_none()).map(|(_, package)| *package).collect()
}

pub fn install() -> Result<()> {
    let debian = missing(&DEBIAN);
    if !debian.is_empty() {
        // SAFETY: `geteuid` takes no arguments and cannot fail.
        if unsafe { libc::geteuid() } != 0 || find_program("apt-get").is_none() {
            bail!("the tests need more programs. Run: sudo apt-get install {}", debian.join(" "));
        }
        run(Command::new("apt-get").args(["update", "-q"]))?;
        let install = ["install", "-q", "-y", "--no-install-recommends"];
        run(Command::new("apt-get").args(install).args(debian).env("DEBIAN_FRONTEND", "noninteractive"))?;
    }
    if find_program("micromamba").is_none() {
        bail!("the tests get Julia and MinIO through micromamba. Run: \"$SHELL\" <(curl -L micro.mamba.pm/install.sh)");
    }
    if !missing(&CONDA).is_empty() {
        let create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
        run(Command::new("micromamba")
            .args(create)
            .arg(tools().join("conda"))
            .args(CONDA.map(|(_, package)| package)))?;
    }
    Ok(())
}
