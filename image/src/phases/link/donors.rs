//! Copying a donor of a chained image. The image has all of the donor's objects already, so the
//! copy keeps the machine code and the debug information, and leaves out the heap.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use fs_err as fs;
use jlkiln_runner::elf::Headers;
use jlkiln_runner::{Error, Result};
use object::elf::{PT_LOAD, ProgramHeader64};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef, U64};

use crate::linker::JULIAS_HEAP_SYMBOL;
use crate::protocol::image::Donor;

/// Beside the image. Its name begins as the image's does, because it belongs to that one file.
pub(crate) const FOLDER: &str = "sys.so.d";
const PAGE: u64 = 4096;

pub(super) fn copy(donor: &Donor, file: &Path, image_folder: &Path) -> Result<()> {
    let unreadable = || Error::Infrastructure(format!("{} is not a Julia image", file.display()));
    let (mut headers, heap) = read(fs::File::open(file)?).ok_or_else(unreadable)?;
    let build_id = donor.build_id.to_le_bytes();
    let unused = heap.start + build_id.len() as u64..heap.end;
    let removed = remove_from_end(&mut headers, &unused);

    let target = image_folder.join(&donor.copy);
    fs::create_dir_all(image_folder.join(FOLDER))?;
    let mut source = std::fs::File::open(file)?;
    let mut copy = std::fs::File::create(&target)?;
    io::copy(&mut Read::by_ref(&mut source).take(heap.start), &mut copy)?;
    copy.write_all(&build_id)?;
    source.seek(SeekFrom::Start(heap.end))?;
    copy.seek(SeekFrom::Start(heap.end - removed))?;
    io::copy(&mut source, &mut copy)?;
    Ok(headers.write(&mut copy)?)
}

/// The headers of a Julia image, and where its heap lies in the file, with any zeros after it.
fn read(file: fs::File) -> Option<(Headers, Range<u64>)> {
    let cache = ReadCache::new(file);
    let elf = ElfFile64::<LittleEndian, _>::parse(&cache).ok()?;
    let heap = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok(JULIAS_HEAP_SYMBOL))?;
    let section = elf.section_by_index(heap.section_index()?).ok()?;
    let start = section.file_range()?.0 + (heap.address() - section.address());
    let end = start + heap.size();
    // Julia 1.13 puts a pointer after the heap. It is null until the loader fills it in.
    let (section_start, section_size) = section.file_range()?;
    let rest = cache.read_bytes_at(end, (section_start + section_size - end).min(PAGE)).ok()?;
    let zeros = rest.iter().take_while(|byte| **byte == 0).count() as u64;
    Some((Headers::of(&elf), start..end + zeros))
}

/// Takes whole pages off the end of `unused`, and returns their size.
///
/// The loader fills what a segment lacks at its end with zeros. So this is done only if nothing that
/// is loaded comes later in the file, which is how linkers lay out a Julia image. Otherwise it
/// returns 0.
fn remove_from_end(headers: &mut Headers, unused: &Range<u64>) -> u64 {
    let get = |field: U64<LittleEndian>| field.get(LittleEndian);
    let loaded =
        headers.segments.iter_mut().filter(|segment| segment.p_type.get(LittleEndian) == PT_LOAD);
    let end_of =
        |segment: &ProgramHeader64<LittleEndian>| get(segment.p_offset) + get(segment.p_filesz);
    let last = loaded.max_by_key(|segment| end_of(segment));
    let Some(last) = last.filter(|segment| end_of(segment) == unused.end) else { return 0 };

    let removed = (unused.end - unused.start) / PAGE * PAGE;
    let reduce = |field: &mut U64<LittleEndian>| field.set(LittleEndian, get(*field) - removed);
    reduce(&mut last.p_filesz);
    for section in &mut headers.sections {
        let start = get(section.sh_offset);
        if start < unused.start && start + get(section.sh_size) == unused.end {
            reduce(&mut section.sh_size);
        }
    }
    headers.close_gap(&(unused.end - removed..unused.end));
    removed
}
