//! Linking with Julia's own lld. No C compiler or libc takes part, so the builder's glibc sets no
//! floor.

use std::process::Command;

use jlkiln_runner::process::{DefaultCauses, Stop};
use jlkiln_runner::{Result, pkg};
use jlkiln_triage::CauseId;

use crate::environment::{Build, Process, Role};

/// The symbols of a prelinked image, for its block and for the heap in that.
pub(crate) const BLOCK_SYMBOL: &str = "jlkiln_prelinked_block";
pub(crate) const HEAP_SYMBOL: &str = "jlkiln_prelinked_heap";
pub(crate) const JULIAS_HEAP_SYMBOL: &str = "jl_system_image_data";

/// The linker, with Julia's libraries in its reach.
pub(crate) fn lld<'a>(build: &'a Build<'_>) -> Result<Process<'a>> {
    let folders = build.toolchain.library_folders();
    let mut lld = Command::new(build.toolchain.prefix.join("libexec/julia/lld"));
    // Without the index of frames, the unwinder reads through all of the image's functions, at
    // every start too.
    lld.args(["-flavor", "gnu", "--eh-frame-hdr"]);
    for folder in &folders {
        lld.arg("-L").arg(folder);
    }
    lld.env("LD_LIBRARY_PATH", pkg::search_path(&folders));
    build.process(Role::Tool, lld)
}

pub(crate) fn run(lld: &Process<'_>) -> Result<(), Stop> {
    let cause = CauseId::ToolchainLinkFailure;
    lld.run()?.require_success(DefaultCauses {
        exit: cause,
        crash: cause,
        hang: CauseId::BuildHang,
    })
}
