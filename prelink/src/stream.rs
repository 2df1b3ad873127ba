//! Reading and writing the sections of a serialised heap.

use std::ops::Range;

use jlkiln_layout::Layout;
use jlkiln_layout::heap::COUNTERS_SIZE;

use crate::block::{Block, WORD, word_at};
use crate::{Result, Unexpected};

const CUT_SHORT: Unexpected = Unexpected("ends within a section");

#[derive(Clone, Copy)]
pub struct Stream<'a> {
    /// Offsets count from the start of the heap, so this begins with the section's own size.
    pub objects: &'a [u8],
    pub constants: &'a [u8],
    /// Each symbol's length in four bytes, its name, and a zero.
    pub symbols: &'a [u8],
    pub lists: &'a [u8],
    /// A reference for each global variable of the machine code.
    pub slots: &'a [u8],
    /// For each function of the machine code, the offset of its `CodeInstance`. That is negated bit
    /// by bit for a wrapper, and zero if there is none.
    pub functions: &'a [u8],
    /// References to Julia's own roots.
    pub roots: &'a [u8],
    pub counters: &'a [u8],
}

/// Where the sections that are or hold the targets of references lie in the block.
pub struct Places {
    pub constants: usize,
    pub slots: Range<usize>,
    pub roots: Range<usize>,
}

impl<'a> Stream<'a> {
    pub fn read(heap: &'a [u8], layout: &Layout) -> Result<Self> {
        let mut sections: [&[u8]; 6] = Default::default();
        let mut end = 0;
        for (section, alignment) in sections.iter_mut().zip(layout.heap.section_alignments) {
            let size = word_at(heap, end)? as usize;
            let start = (end + WORD).next_multiple_of(alignment);
            *section = heap.get(start..).and_then(|rest| rest.get(..size)).ok_or(CUT_SHORT)?;
            end = start + size;
        }
        let [objects, constants, symbols, lists, slots, functions] = sections;
        let tail = heap.get(end.next_multiple_of(WORD)..).ok_or(CUT_SHORT)?;
        let (roots, counters) = tail.split_last_chunk::<COUNTERS_SIZE>().ok_or(CUT_SHORT)?;
        if !roots.len().is_multiple_of(WORD) {
            return Err(Unexpected("has an unknown ending"));
        }
        let objects = &heap[..WORD + objects.len()];
        Ok(Self { objects, constants, symbols, lists, slots, functions, roots, counters })
    }

    pub fn write(&self, block: &mut Block, layout: &Layout) -> Places {
        let objects = &self.objects[WORD..];
        let sections =
            [objects, self.constants, self.symbols, self.lists, self.slots, self.functions];
        let mut starts = [0; 6];
        for (index, section) in sections.into_iter().enumerate() {
            block.append(&(section.len() as u64).to_le_bytes());
            block.align(layout.heap.section_alignments[index]);
            starts[index] = block.append(section);
        }
        let [_, constants, _, _, slots, _] = starts;
        block.align(WORD);
        let roots = block.append(self.roots)..block.append(self.counters);
        Places { constants, slots: slots..slots + self.slots.len(), roots }
    }

    pub fn symbol_names(&self) -> Result<Vec<&'a [u8]>> {
        let mut names = Vec::new();
        let mut section = self.symbols;
        while let Some((length, rest)) = section.split_first_chunk() {
            let length = u32::from_le_bytes(*length) as usize;
            let Some((name, [0, rest @ ..])) = rest.split_at_checked(length) else {
                return Err(Unexpected("has a symbol with no end"));
            };
            names.push(name);
            section = rest;
        }
        Ok(names)
    }

    pub fn function_entries(&self) -> impl Iterator<Item = i64> {
        self.functions.as_chunks().0.iter().map(|word| i64::from_le_bytes(*word))
    }
}

/// The places that Julia changes when it restores the heap.
#[derive(Default)]
pub struct Lists {
    /// Each object's tag, in ascending order. It holds a reference to the object's type.
    pub tags: Vec<usize>,
    pub pointers: Vec<usize>,
    /// Offsets to which Julia adds the address of a `Memory`'s data: first those in a `Memory` that
    /// shares another's, and then those in a `MemoryRef`.
    pub memory_offsets: [Vec<usize>; 2],
    pub modules: Vec<usize>,
}

impl Lists {
    pub fn read(mut bytes: &[u8], objects_size: usize) -> Result<Self> {
        let mut next = || read_offset_list(&mut bytes, objects_size);
        let (tags, pointers, memory_offsets) = (next()?, next()?, [next()?, next()?]);
        let (words, []) = bytes.as_chunks() else { return Err(Unexpected("has unknown lists")) };
        let mut words = words.iter().map(|word| u64::from_le_bytes(*word) as usize);
        if words.next() != Some(words.len()) {
            return Err(Unexpected("has unknown lists"));
        }
        Ok(Self { tags, pointers, memory_offsets, modules: words.collect() })
    }

    pub fn bytes(self) -> Vec<u8> {
        let [shared, references] = self.memory_offsets;
        let mut bytes = [self.tags, self.pointers, shared, references].map(offset_list).concat();
        let words = [self.modules.len()].into_iter().chain(self.modules);
        bytes.extend(words.flat_map(|word| (word as u64).to_le_bytes()));
        bytes
    }
}

/// A list is the step to each offset, and then a zero. A step back wraps around.
fn read_offset_list(bytes: &mut &[u8], objects_size: usize) -> Result<Vec<usize>> {
    let mut offsets = Vec::new();
    let mut offset: usize = 0;
    loop {
        let step = leb128::read::unsigned(bytes).map_err(|_| CUT_SHORT)?;
        if step == 0 {
            return Ok(offsets);
        }
        offset = offset.wrapping_add(step as usize);
        if !(WORD..=objects_size - WORD).contains(&offset) || !offset.is_multiple_of(WORD) {
            return Err(Unexpected("lists a place that is no word of an object"));
        }
        offsets.push(offset);
    }
}

/// `offsets` must ascend.
pub fn offset_list(offsets: Vec<usize>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(offsets.len() + 1);
    let mut previous = 0;
    for offset in offsets {
        let step = offset - std::mem::replace(&mut previous, offset);
        leb128::write::unsigned(&mut bytes, step as u64).expect("a vector takes any bytes");
    }
    bytes.push(0);
    bytes
}
