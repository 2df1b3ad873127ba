//! Doing ahead of time what Julia does to each reference when it restores a heap.

use jlkiln_layout::heap::{
    CONSTANT_REFERENCE, HEAP_OFFSET, KIND_SHIFT, MEMORY_DATA, OBJECT_REFERENCE, REFERRED_MEMORY,
    ROOT_TASK, RUNTIME_REFERENCE, SMALL_TAG_BITS, SMALL_TAG_SHIFT, SMALL_TAG_WORD,
    SYMBOL_REFERENCE, Tags,
};

use crate::block::{Block, WORD, word_at};
use crate::gathering::Gathering;
use crate::runtime_objects::RuntimeObjects;
use crate::stream::{Lists, Places, Stream};
use crate::{Result, Unexpected};

/// What a word of a serialised heap stands for.
#[derive(PartialEq)]
enum Reference {
    Object {
        offset: usize,
    },
    Constant {
        offset: usize,
    },
    RuntimeValue {
        index: usize,
    },
    Symbol {
        index: usize,
    },
    /// The root task, or one of libjulia's functions. Only the running Julia knows its address.
    Late,
}

impl Reference {
    fn of(word: u64) -> Self {
        let index = word & ((1 << KIND_SHIFT) - 1);
        match (word >> KIND_SHIFT, index as usize) {
            (OBJECT_REFERENCE, offset) => Self::Object { offset },
            (CONSTANT_REFERENCE, words) => Self::Constant { offset: words * WORD },
            (RUNTIME_REFERENCE, number) if index != ROOT_TASK => {
                Self::RuntimeValue { index: number - 1 }
            }
            (SYMBOL_REFERENCE, index) => Self::Symbol { index },
            _ => Self::Late,
        }
    }
}

/// The places of the pointers that only the running Julia can set.
pub fn late_pointers(stream: &Stream<'_>, lists: &Lists) -> Result<Vec<usize>> {
    let mut late = Vec::new();
    for &offset in &lists.pointers {
        if Reference::of(word_at(stream.objects, offset)?) == Reference::Late {
            late.push(offset);
        }
    }
    Ok(late)
}

/// The lists of what is left for Julia to do.
pub fn remaining_lists(stream: &Stream<'_>, lists: &Lists, gathering: &Gathering) -> Result<Lists> {
    let late = late_pointers(stream, lists)?;
    let modules = lists.modules.iter().map(|offset| gathering.place(*offset)).collect();
    Ok(Lists { pointers: gathering.sorted_places(&late), modules, ..Lists::default() })
}

pub fn moved_functions(stream: &Stream<'_>, gathering: &Gathering) -> Vec<u8> {
    let place = |offset: i64| gathering.place(offset as usize) as i64;
    let moved = |entry: i64| if entry < 0 { !place(!entry) } else { place(entry) };
    stream.function_entries().flat_map(|entry| moved(entry).to_le_bytes()).collect()
}

pub struct Relocator<'a> {
    pub gathering: &'a Gathering,
    pub places: &'a Places,
    pub runtime: &'a RuntimeObjects,
    pub tags: Tags,
}

impl Relocator<'_> {
    /// `lists` are those of the heap as Julia wrote it.
    pub fn relocate(&self, block: &mut Block, lists: &Lists) -> Result<()> {
        for &offset in &lists.tags {
            self.relocate_tag(block, self.place(offset))?;
        }
        for &offset in &lists.pointers {
            let place = self.place(offset);
            if let Some(target) = self.target(block.word(place)?)? {
                block.set_pointer(place, target);
            }
        }
        for &offset in lists.memory_offsets.iter().flatten() {
            add_memory_address(block, self.place(offset))?;
        }
        // Julia itself adds the heap's address to these, and reads no bound.
        let (slots, roots) = (self.places.slots.clone(), self.places.roots.clone());
        for place in slots.step_by(WORD).chain(roots.step_by(WORD)) {
            if let Some(target) = self.target(block.word(place)?)? {
                block.set_word(place, (target - HEAP_OFFSET) as u64);
            }
        }
        Ok(())
    }

    /// The offset in the block of the heap's `offset`.
    fn place(&self, offset: usize) -> usize {
        HEAP_OFFSET + self.gathering.place(offset)
    }

    /// The offset in the block of what `word` refers to, unless only the running Julia has that.
    fn target(&self, word: u64) -> Result<Option<usize>> {
        let found = match Reference::of(word) {
            Reference::Object { offset } => Some(self.place(offset)),
            Reference::Constant { offset } => self.places.constants.checked_add(offset),
            Reference::RuntimeValue { index } => self.runtime.values.get(index).copied(),
            Reference::Symbol { index } => self.runtime.symbols.get(index).copied(),
            Reference::Late => return Ok(None),
        };
        found.map(Some).ok_or(Unexpected("refers to an unknown object"))
    }

    fn relocate_tag(&self, block: &mut Block, place: usize) -> Result<()> {
        let own_type = self.target(block.word(place)?)?.ok_or(Unexpected("has an unknown type"))?;
        let bits = self.tags.object_bits;
        match block.word(own_type + SMALL_TAG_WORD)? >> (u64::BITS - SMALL_TAG_BITS) {
            0 => block.set_pointer(place, own_type | bits as usize),
            small_tag => block.set_word(place, small_tag << SMALL_TAG_SHIFT | bits),
        }
        Ok(())
    }
}

/// Turns the offset at `place` into an address within the data of the `Memory` that follows it.
fn add_memory_address(block: &mut Block, place: usize) -> Result<()> {
    let memory = block.target_of(place + REFERRED_MEMORY);
    let data = memory.ok_or(Unexpected("refers to an unknown `Memory`"))? + MEMORY_DATA;
    let offset = block.word(place)?;
    match block.target_of(data) {
        Some(target) => block.set_pointer(place, target.wrapping_add(offset as usize)),
        None => block.set_word(place, block.word(data)?.wrapping_add(offset)),
    }
    Ok(())
}
