//! Finding the build's paths in an image, so that its start-up can overwrite them.

use std::collections::BTreeSet;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use fs_err as fs;
use jlkiln_runner::inspect::chunks;
use jlkiln_runner::{Error, Result};
use memchr::memmem;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache, SectionKind};

use crate::linker::{BLOCK_SYMBOL, HEAP_SYMBOL, JULIAS_HEAP_SYMBOL};

/// Where `folder` occurs in the image's heap and in its native code's constants, such as a
/// `ccall`'s library.
///
/// These are the little-endian entries that `runtime/paths.jl` reads. Each is twice an offset: from
/// the heap if 1 is added, and else from `jl_image_pointers`. A prelinked heap lies apart from the code.
pub(super) fn find(image: &Path, folder: &str) -> Result<Vec<u8>> {
    let cache = ReadCache::new(fs::File::open(image)?);
    let damaged = || Error::Infrastructure("the linked image has no data section".into());
    let elf = object::File::parse(&cache).map_err(|_| damaged())?;
    let range_of = |name: &str| {
        let symbol = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok(name))?;
        Some(symbol.address()..symbol.address() + symbol.size())
    };
    let heap =
        range_of(HEAP_SYMBOL).or_else(|| range_of(JULIAS_HEAP_SYMBOL)).ok_or_else(damaged)?;
    let tables = range_of("jl_image_pointers").ok_or_else(damaged)?;
    // The rest of a prelinked block has the symbols, whose names may not change.
    let block = range_of(BLOCK_SYMBOL).unwrap_or_default();
    let entry_for = |address: u64| {
        if heap.contains(&address) {
            return Some((address - heap.start) << 1 | 1);
        }
        (!block.contains(&address)).then(|| address.wrapping_sub(tables.start) << 1)
    };

    let is_data = |kind| {
        matches!(kind, SectionKind::Data | SectionKind::ReadOnlyData | SectionKind::ReadOnlyString)
    };
    let mut file = fs::File::open(image)?;
    let mut entries = BTreeSet::new();
    for section in elf.sections().filter(|section| is_data(section.kind())) {
        let Some((start, size)) = section.file_range() else { continue };
        file.seek(SeekFrom::Start(start))?;
        chunks::for_each(file.by_ref().take(size), folder.len(), |offset, bytes| {
            let addresses =
                memmem::find_iter(bytes, folder).map(|at| section.address() + offset + at as u64);
            entries.extend(addresses.filter_map(entry_for));
        })?;
    }
    Ok(entries.into_iter().flat_map(u64::to_le_bytes).collect())
}
