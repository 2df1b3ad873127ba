//! Putting a prelinked heap in the place of the one that Julia wrote.

use std::io::{self, BufWriter, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_layout::Layout;
use jlkiln_layout::heap::PAGE;
use jlkiln_prelink::Prelinked;
use object::elf::{self, SHF_ALLOC, SHF_WRITE, SHT_PROGBITS};
use object::read::archive::ArchiveFile;
use object::write::{self, StandardSection, StreamingBuffer, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, Object, ObjectSection, ObjectSymbol, ReadCache,
    SectionFlags, SectionKind, SymbolFlags, SymbolKind, SymbolScope,
};

use crate::linker::{BLOCK_SYMBOL, HEAP_SYMBOL, JULIAS_HEAP_SYMBOL};
use crate::programs;

/// Julia's archive has the heap, and nothing else, in the member whose name begins so.
const HEAP_MEMBER: &[u8] = b"sysimg";
/// The linker puts such a section last, so that the machine code can reach all of the others.
const SHF_X86_64_LARGE: elf::SectionFlags = elf::SectionFlags(0x1000_0000);

#[derive(Debug, thiserror::Error)]
pub(super) enum NotPrelinked {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("an object file cannot be read: {0}")]
    Unreadable(#[from] object::Error),
    #[error("an object file cannot be written: {0}")]
    Unwritable(#[from] write::Error),
    #[error("an object file has no heap")]
    NoHeap,
    #[error(transparent)]
    Unexpected(#[from] jlkiln_prelink::Unexpected),
}

/// Writes to `folder` the object files that stand for `archive`, and returns them.
pub(super) fn prelink(
    archive: &Path,
    layout: &Layout,
    folder: &Path,
) -> Result<Vec<PathBuf>, NotPrelinked> {
    fs::create_dir_all(folder)?;
    let cache = ReadCache::new(fs::File::open(archive)?);
    let mut source = std::fs::File::open(archive)?;
    let mut files = Vec::new();
    for member in ArchiveFile::parse(&cache)?.members() {
        let member = member?;
        let file = folder.join(format!("{}.o", files.len()));
        if member.name().starts_with(HEAP_MEMBER) {
            let prelinked = jlkiln_prelink::prelink(heap_of(member.data(&cache)?)?, layout)?;
            write_object(&prelinked, &file)?;
        } else {
            let (start, size) = member.file_range();
            source.seek(SeekFrom::Start(start))?;
            io::copy(&mut source.by_ref().take(size), &mut std::fs::File::create(&file)?)?;
        }
        files.push(file);
    }
    let start_up = folder.join("heap.o");
    fs::write(&start_up, programs::HEAP)?;
    files.push(start_up);
    Ok(files)
}

fn heap_of(object_file: &[u8]) -> Result<&[u8], NotPrelinked> {
    let object = object::File::parse(object_file)?;
    let symbol = object.symbol_by_name(JULIAS_HEAP_SYMBOL).ok_or(NotPrelinked::NoHeap)?;
    let section = object.section_by_index(symbol.section_index().ok_or(NotPrelinked::NoHeap)?)?;
    section.data_range(symbol.address(), symbol.size())?.ok_or(NotPrelinked::NoHeap)
}

fn write_object(prelinked: &Prelinked, file: &Path) -> Result<(), NotPrelinked> {
    let Prelinked { block, heap } = prelinked;
    let mut object =
        write::Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let data = object.add_section(Vec::new(), b".ldata".into(), SectionKind::Data);
    let sh_flags = SHF_ALLOC | SHF_WRITE | SHF_X86_64_LARGE;
    object.section_mut(data).flags = SectionFlags::Elf { sh_type: SHT_PROGBITS, sh_flags };
    object.set_section_data(data, &block[..], PAGE as u64);
    object.add_symbol(exported(BLOCK_SYMBOL, data, 0..block.len()));
    object.add_symbol(exported(HEAP_SYMBOL, data, heap.clone()));

    let constants = object.section_id(StandardSection::ReadOnlyData);
    object.append_section_data(constants, &(heap.len() as u64).to_le_bytes(), 8);
    object.add_symbol(exported("jl_system_image_size", constants, 0..8));
    let mut output = StreamingBuffer::new(BufWriter::new(fs::File::create(file)?));
    object.emit(&mut output)?;
    Ok(output.flush()?)
}

fn exported(name: &str, section: write::SectionId, range: Range<usize>) -> Symbol {
    Symbol {
        name: name.into(),
        value: range.start as u64,
        size: range.len() as u64,
        kind: SymbolKind::Data,
        scope: SymbolScope::Dynamic,
        weak: false,
        section: SymbolSection::Section(section),
        flags: SymbolFlags::None,
    }
}
