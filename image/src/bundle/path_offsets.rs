//! Finding the build's paths in an image, so that its start-up can overwrite them.

use std::collections::BTreeSet;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use fs_err as fs;
use jlkiln_runner::inspect::chunks;
use jlkiln_runner::{Error, Result};
use memchr::memmem;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache, SectionKind};

/// Where `folder` occurs in the image's data and in its native code's constants, such as a
/// `ccall`'s library.
///
/// They are the little-endian offsets from `jl_system_image_data` that `runtime/paths.jl` reads.
pub(super) fn find(image: &Path, folder: &str) -> Result<Vec<u8>> {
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
