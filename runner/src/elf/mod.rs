//! Edits to the ELF files of a Julia. Those in this file each change one byte.

mod debug_information;
mod headers;
mod names;

use object::read::elf::{Dyn, ElfFile64, ProgramHeader};
use object::{LittleEndian, elf};

pub use self::debug_information::drop_debug_information;
pub use self::headers::Headers;
pub use self::names::{disarm_destructors, make_unique_symbols_weak, rename_libraries};

fn offset_of<T>(field: &T, file: &[u8]) -> usize {
    std::ptr::from_ref(field).addr() - file.as_ptr().addr()
}

/// Whether this library may ask for an executable stack that it never uses. glibc 2.41 refuses that.
pub fn has_needless_stack(name: &str) -> bool {
    name.starts_with("libopenlibm.so")
}

/// Takes out the request for an executable stack. `None` if there is none.
pub fn drop_executable_stack(bytes: &mut [u8]) -> Option<()> {
    let file = ElfFile64::<LittleEndian>::parse(&*bytes).ok()?;
    let is_request = |header: &&elf::ProgramHeader64<_>| {
        header.p_type(LittleEndian) == elf::PT_GNU_STACK
            && header.p_flags(LittleEndian).contains(elf::PF_X)
    };
    let request = file.elf_program_headers().iter().find(is_request)?;
    let offset = offset_of(&request.p_flags, bytes);
    bytes[offset] &= !1;
    Some(())
}

/// Turns `DT_RUNPATH` into `DT_RPATH`, which the loader searches before `LD_LIBRARY_PATH` and not
/// after it. `None` if there is none.
pub fn search_own_folders_first(bytes: &mut [u8]) -> Option<()> {
    const DT_RPATH: u8 = 15;
    let file = ElfFile64::<LittleEndian>::parse(&*bytes).ok()?;
    let mut headers = file.elf_program_headers().iter();
    let entries = headers.find_map(|header| header.dynamic(LittleEndian, &*bytes).ok()?)?;
    let run_path = entries.iter().find(|entry| entry.d_tag(LittleEndian) == elf::DT_RUNPATH)?;
    let offset = offset_of(&run_path.d_tag, bytes);
    bytes[offset] = DT_RPATH;
    Some(())
}
