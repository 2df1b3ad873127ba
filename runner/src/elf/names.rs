//! Edits to the names by which the loader joins libraries together.

use std::collections::BTreeSet;
use std::ops::Range;

use memchr::memmem;
use object::elf::{STB_GNU_UNIQUE, STB_WEAK, Sym64};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

fn section(bytes: &[u8], name: &str) -> Option<Range<usize>> {
    let file = ElfFile64::<LittleEndian>::parse(bytes).ok()?;
    let (start, size) = file.section_by_name(name)?.file_range()?;
    Some(start as usize..start.checked_add(size)? as usize)
}

/// Overwrites the start of each of `libraries` with `prefix`, wherever the file is named so or needs
/// one that is. `None` if it has none of those names.
pub fn rename_libraries(
    bytes: &mut [u8],
    libraries: &BTreeSet<String>,
    prefix: &str,
) -> Option<()> {
    let range = section(bytes, ".dynstr")?;
    let strings = bytes.get_mut(range)?;
    let mut places = Vec::new();
    for name in libraries {
        places.extend(memmem::find_iter(strings, &format!("\0{name}\0")).map(|zero| zero + 1));
    }
    for place in &places {
        strings[*place..][..prefix.len()].copy_from_slice(prefix.as_bytes());
    }
    (!places.is_empty()).then_some(())
}

/// Keeps a library's C++ variables from being destroyed at exit. Its calls of `__cxa_atexit` go to
/// `labs` instead, which has no effect.
pub fn disarm_destructors(bytes: &mut [u8]) -> Option<()> {
    // The rest of the old name stays, since a linker may use it for `exit` too.
    const HARMLESS: &[u8] = b"labs\0";
    let range = section(bytes, ".dynstr")?;
    let strings = bytes.get_mut(range)?;
    let place = memmem::find(strings, b"\0__cxa_atexit\0")? + 1;
    strings[place..][..HARMLESS.len()].copy_from_slice(HARMLESS);
    Some(())
}

/// The loader merges C++'s "unique" variables across all libraries, however they were opened. Two
/// versions of libstdc++ would then share half of their state.
pub fn make_unique_symbols_weak(bytes: &mut [u8]) -> Option<()> {
    let range = section(bytes, ".dynsym")?;
    for symbol in bytes.get_mut(range)?.chunks_exact_mut(size_of::<Sym64<LittleEndian>>()) {
        let (symbol, _) = object::pod::from_bytes_mut::<Sym64<LittleEndian>>(symbol).ok()?;
        if symbol.st_bind() == STB_GNU_UNIQUE {
            symbol.set_st_info(STB_WEAK, symbol.st_type());
        }
    }
    Some(())
}
