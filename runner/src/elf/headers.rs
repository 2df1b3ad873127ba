//! Keeping an ELF file's headers true when bytes are cut out of it.

use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;

use object::elf::{FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::ElfFile64;
use object::{LittleEndian, ReadRef, U64, pod};

/// The headers of an ELF file, which say where everything else lies in it.
pub struct Headers {
    file: FileHeader64<LittleEndian>,
    pub segments: Vec<ProgramHeader64<LittleEndian>>,
    pub sections: Vec<SectionHeader64<LittleEndian>>,
}

impl Headers {
    pub fn of<'data>(elf: &ElfFile64<'data, LittleEndian, impl ReadRef<'data>>) -> Self {
        Self {
            file: *elf.elf_header(),
            segments: elf.elf_program_headers().to_vec(),
            sections: elf.elf_section_table().iter().copied().collect(),
        }
    }

    /// Where each segment, each section and the two tables of their headers begin.
    fn offsets(&mut self) -> impl Iterator<Item = &mut U64<LittleEndian>> {
        let segments = self.segments.iter_mut().map(|segment| &mut segment.p_offset);
        let sections = self.sections.iter_mut().map(|section| &mut section.sh_offset);
        segments.chain(sections).chain([&mut self.file.e_phoff, &mut self.file.e_shoff])
    }

    /// Whether anything begins within `range`, past its first byte.
    pub fn has_part_within(&mut self, range: &Range<u64>) -> bool {
        let inner = range.start + 1..range.end;
        self.offsets().any(|offset| inner.contains(&offset.get(LittleEndian)))
    }

    /// Moves all that follows the bytes in `cut` up into their place.
    pub fn close_gap(&mut self, cut: &Range<u64>) {
        for offset in self.offsets() {
            let old = offset.get(LittleEndian);
            if old >= cut.end {
                offset.set(LittleEndian, old - (cut.end - cut.start));
            }
        }
    }

    pub fn write(&self, file: &mut (impl Write + Seek)) -> io::Result<()> {
        let parts = [
            (0, pod::bytes_of(&self.file)),
            (self.file.e_phoff.get(LittleEndian), pod::bytes_of_slice(&self.segments)),
            (self.file.e_shoff.get(LittleEndian), pod::bytes_of_slice(&self.sections)),
        ];
        for (offset, bytes) in parts {
            file.seek(SeekFrom::Start(offset))?;
            file.write_all(bytes)?;
        }
        Ok(())
    }
}
