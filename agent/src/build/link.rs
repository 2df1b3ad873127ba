//! Linking with Julia's own lld. No C compiler or libc takes part, so the builder's glibc sets no floor.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Command;

use fs_err as fs;
use memchr::memmem;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache};

use crate::scan::chunks;
use crate::toolchain::Toolchain;
use crate::{Error, Result, pkg};

pub(super) fn command(toolchain: &Toolchain, objects: &Path, image: &Path) -> Command {
    let mut lld = Command::new(toolchain.prefix.join("libexec/julia/lld"));
    lld.args(["-flavor", "gnu", "-shared", "-o"])
        .arg(image)
        .arg("--whole-archive")
        .arg(objects)
        .arg("--no-whole-archive");
    for folder in toolchain.library_folders() {
        lld.arg("-L").arg(folder);
    }
    lld.args(["-ljulia", "-ljulia-internal"]).env("LD_LIBRARY_PATH", pkg::search_path(&toolchain.library_folders()));
    lld
}

/// Where `build_root` occurs in the image's data, as the little-endian offsets that `runtime.jl` reads.
pub(super) fn path_offsets(image: &Path, build_root: &str) -> Result<Vec<u8>> {
    let mut file = fs::File::open(image)?;
    let cache = ReadCache::new(&mut file);
    let range = object::File::parse(&cache).ok().and_then(|elf| {
        let data = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok("jl_system_image_data"))?;
        let section = elf.section_by_index(data.section_index()?).ok()?;
        Some((section.file_range()?.0 + data.address() - section.address(), data.size()))
    });
    drop(cache);
    let (start, size) = range.ok_or_else(|| Error::Infrastructure("the linked image has no data section".into()))?;
    file.seek(SeekFrom::Start(start))?;
    let mut offsets = std::collections::BTreeSet::new();
    chunks::for_each(file.take(size), build_root.len(), |offset, bytes| {
        offsets.extend(memmem::find_iter(bytes, build_root).map(|at| offset + at as u64));
    })?;
    Ok(offsets.into_iter().flat_map(u64::to_le_bytes).collect())
}
