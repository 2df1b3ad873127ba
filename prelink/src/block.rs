//! The block while it is written, with a note of each word that holds an address.

use fixedbitset::FixedBitSet;
use jlkiln_layout::heap::{HEAP_OFFSET, Header, PAGE};

use crate::{Result, Unexpected};

pub const WORD: usize = size_of::<u64>();

pub fn word_at(bytes: &[u8], offset: usize) -> Result<u64> {
    let word = bytes.get(offset..).and_then(<[u8]>::first_chunk);
    word.map(|word| u64::from_le_bytes(*word)).ok_or(Unexpected("names a place outside itself"))
}

pub struct Block {
    address: usize,
    bytes: Vec<u8>,
    pointers: FixedBitSet,
}

impl Block {
    pub fn new(address: usize, expected_size: usize) -> Self {
        let mut bytes = Vec::with_capacity(expected_size);
        bytes.resize(HEAP_OFFSET, 0);
        Self { address, bytes, pointers: FixedBitSet::with_capacity(expected_size / WORD) }
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn align(&mut self, alignment: usize) {
        self.bytes.resize(self.len().next_multiple_of(alignment), 0);
    }

    /// Returns the offset of `bytes`.
    pub fn append(&mut self, bytes: &[u8]) -> usize {
        let offset = self.len();
        self.bytes.extend_from_slice(bytes);
        offset
    }

    pub fn word(&self, offset: usize) -> Result<u64> {
        word_at(&self.bytes, offset)
    }

    pub fn set_word(&mut self, offset: usize, value: u64) {
        self.bytes[offset..offset + WORD].copy_from_slice(&value.to_le_bytes());
    }

    /// Has the word at `offset` hold the address of the block's byte `target`.
    pub fn set_pointer(&mut self, offset: usize, target: usize) {
        self.set_word(offset, self.address.wrapping_add(target) as u64);
        self.pointers.grow_and_insert(offset / WORD);
    }

    /// The offset that the word at `offset` points to, if it was set as a pointer.
    pub fn target_of(&self, offset: usize) -> Option<usize> {
        let address = self.word(offset).ok().filter(|_| self.pointers.contains(offset / WORD))?;
        Some((address as usize).wrapping_sub(self.address))
    }

    /// Ends the block with its bits, and returns their offset.
    pub fn append_pointer_bits(&mut self) -> usize {
        self.align(WORD * u64::BITS as usize);
        let offset = self.len();
        self.pointers.grow(offset / WORD);
        let words = &self.pointers.as_slice()[..offset / WORD / u64::BITS as usize];
        self.bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        self.align(PAGE);
        offset
    }

    pub fn finish(mut self, header: Header) -> Vec<u8> {
        for (index, word) in header.words().into_iter().enumerate() {
            self.set_word(index * WORD, word as u64);
        }
        self.bytes
    }
}
