//! An app: it carries Julia's runtime, and a script that starts it.

use std::path::Path;

use jlkiln_dist::archive::{Content, Listing};

use super::runtime;
use crate::Result;
use crate::host::PLATFORM;
use crate::job::build::compile::Compiler;
use crate::job::build::licences;
use crate::julia::launch;

const LAUNCHER: &str =
    if cfg!(windows) { include_str!("launcher.cmd") } else { include_str!("launcher.sh") };

pub(super) fn add_files(
    listing: &mut Listing,
    compiler: &Compiler<'_>,
    code: &[&Path],
) -> Result<()> {
    let Compiler { job, toolchain, .. } = compiler;
    let mut runtime = runtime::select(listing, toolchain, code, job.options.trim)?;
    listing.extend(licences::texts(toolchain, &runtime)?);
    if cfg!(unix) {
        runtime::adapt(&mut runtime, &compiler.file("runtime"))?;
    }
    listing.extend(runtime);
    let path = launch::launcher_path(&job.target.artifact, PLATFORM);
    listing.insert(path, Content::Script(launcher(job.options.trim)));
    Ok(())
}

fn launcher(trim: bool) -> String {
    let quote = if cfg!(windows) { '"' } else { '\'' };
    let word = |flag: &&str| {
        if flag.contains('(') { format!(" {quote}{flag}{quote}") } else { format!(" {flag}") }
    };
    let flags: String = launch::app_flags(trim).iter().map(word).collect();
    LAUNCHER.replace(" @START@", &flags)
}
