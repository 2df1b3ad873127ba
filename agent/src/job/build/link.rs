//! Linking with Julia's own lld. No C compiler or libc takes part, so the builder's glibc sets no
//! floor.

use std::collections::BTreeSet;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Command;

use fs_err as fs;
use memchr::memmem;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache, SectionKind};

use crate::inspect::chunks;
use crate::julia::pkg;
use crate::julia::toolchain::Toolchain;
use crate::{Error, Result};

/// The linker, with Julia's libraries in its reach.
pub(super) fn lld(toolchain: &Toolchain) -> Command {
    let mut lld = Command::new(toolchain.prefix.join("libexec/julia/lld"));
    // Without the index of frames, the unwinder reads through all of the image's functions, at
    // every start too.
    lld.args(["-flavor", "gnu", "--eh-frame-hdr"]);
    for folder in toolchain.library_folders() {
        lld.arg("-L").arg(folder);
    }
    lld.env("LD_LIBRARY_PATH", pkg::search_path(&toolchain.library_folders()));
    lld
}

fn library(toolchain: &Toolchain, output: &Path) -> Command {
    let mut lld = lld(toolchain);
    lld.args(["-shared", "-ljulia", "-ljulia-internal", "-o"]).arg(output);
    lld
}

pub(super) fn add_whole_archive(lld: &mut Command, objects: &Path) {
    lld.arg("--whole-archive").arg(objects).arg("--no-whole-archive");
}

/// Links a whole image.
pub(super) fn image(toolchain: &Toolchain, objects: &Path, output: &Path) -> Command {
    let mut lld = library(toolchain, output);
    add_whole_archive(&mut lld, objects);
    lld
}

/// Links a library that runs the function `initialiser` of the object `stub` when it is opened.
pub(super) fn with_stub(
    toolchain: &Toolchain,
    stub: &Path,
    initialiser: &str,
    output: &Path,
) -> Command {
    let mut lld = library(toolchain, output);
    // Every donor exports the same names as the image, and the stub must get the image's own.
    lld.args(["-Bsymbolic", "-init", initialiser]).arg(stub);
    lld
}

/// Where `folder` occurs in the image's data and in its native code's constants, such as a
/// `ccall`'s library.
///
/// They are the little-endian offsets from `jl_system_image_data` that `runtime/paths.jl` reads.
pub(super) fn path_offsets(image: &Path, folder: &str) -> Result<Vec<u8>> {
    let cache = ReadCache::new(fs::File::open(image)?);
    let damaged = || Error::Infrastructure("the linked image has no data section".into());
    let elf = object::File::parse(&cache).map_err(|_| damaged())?;
    let origin = elf
        .dynamic_symbols()
        .find(|symbol| symbol.name() == Ok("jl_system_image_data"))
        .ok_or_else(damaged)?
        .address();
    let is_data = |kind| {
        matches!(kind, SectionKind::Data | SectionKind::ReadOnlyData | SectionKind::ReadOnlyString)
    };
    let mut file = fs::File::open(image)?;
    let mut offsets = BTreeSet::new();
    for section in elf.sections().filter(|section| is_data(section.kind())) {
        let Some((start, size)) = section.file_range() else { continue };
        file.seek(SeekFrom::Start(start))?;
        chunks::for_each(file.by_ref().take(size), folder.len(), |offset, bytes| {
            let addresses =
                memmem::find_iter(bytes, folder).map(|at| section.address() + offset + at as u64);
            offsets.extend(addresses.map(|address| address.wrapping_sub(origin)));
        })?;
    }
    Ok(offsets.into_iter().flat_map(u64::to_le_bytes).collect())
}
