//! Taking the debug information out of a library, which is most of some that Julia comes with.

use std::io::Cursor;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

use super::Headers;

/// Empties the `.debug_*` sections. The symbols stay, so a backtrace still names each function.
///
/// `None` if there are none, or if they do not lie together as linkers put them.
pub fn drop_debug_information(bytes: &mut Vec<u8>) -> Option<()> {
    let file = ElfFile64::<LittleEndian>::parse(&bytes[..]).ok()?;
    let mut headers = Headers::of(&file);
    let sections: Vec<_> = file
        .sections()
        .filter(|section| section.name().is_ok_and(|name| name.starts_with(".debug_")))
        .collect();
    let (start, _) = sections.first()?.file_range()?;
    let (last_start, last_size) = sections.last()?.file_range()?;
    let end = last_start.checked_add(last_size)?;
    for section in sections {
        let header = &mut headers.sections[section.index().0];
        header.sh_offset.set(LittleEndian, start);
        header.sh_size.set(LittleEndian, 0);
    }
    if headers.has_part_within(&(start..end)) {
        return None;
    }
    bytes.get_mut(start as usize..end as usize)?.fill(0);

    // patchelf adds a segment at the end of a file, and that must stay aligned.
    let later = headers.segments.iter().filter(|it| it.p_offset.get(LittleEndian) >= end);
    let alignment = later.map(|it| it.p_align.get(LittleEndian)).fold(16, u64::max);
    let cut = start + (end - start) % alignment..end;
    bytes.drain(cut.start as usize..cut.end as usize);
    headers.close_gap(&cut);
    headers.write(&mut Cursor::new(bytes)).ok()
}
