//! Relocates the heap of a sysimage ahead of time.
//!
//! At each start Julia rewrites every pointer in an image's heap, which copies every page. This crate
//! does that once, for one address. Julia still restores the result as usual, but its lists name
//! only the few pointers that depend on the running process.
//!
//! The result is one *block*: a header, the heap, the objects that Julia would otherwise make at each
//! start, and what is needed to move the block if its address is taken. `embedded/heap` hands it to
//! Julia.

mod block;
mod gathering;
mod relocating;
mod runtime_objects;
mod stream;
#[cfg(test)]
mod tests;
mod written;

use std::ops::Range;

use crc_fast::CrcAlgorithm;
use jlkiln_layout::Layout;
use jlkiln_layout::heap::{HEAP_OFFSET, Header};

use crate::block::Block;
use crate::gathering::Gathering;
use crate::relocating::Relocator;
use crate::runtime_objects::RuntimeObjects;
use crate::stream::{Lists, Stream};

/// Linux places nothing here unless it is asked to.
const ADDRESSES: Range<usize> = 0x1000_0000_0000..0x5000_0000_0000;
const ADDRESS_STEP: usize = 2 << 20;

/// The heap is not laid out as expected.
#[derive(Debug, thiserror::Error)]
#[error("the heap {0}")]
pub struct Unexpected(&'static str);

type Result<T> = std::result::Result<T, Unexpected>;

pub struct Prelinked {
    pub block: Vec<u8>,
    /// The part of `block` that Julia restores.
    pub heap: Range<usize>,
}

/// `heap` is what Julia has written as `jl_system_image_data`.
pub fn prelink(heap: &[u8], layout: &Layout) -> Result<Prelinked> {
    let tags = layout.tags.ok_or(Unexpected("is of a series whose tags are not known"))?;
    let stream = Stream::read(heap, layout)?;
    let lists = Lists::read(stream.lists, stream.objects.len())?;
    let written = written::places(&stream, &lists)?;
    let gathering = Gathering::of_code_instances(&stream, &lists, &written, layout)?;

    let mut block = Block::new(address_for(heap), heap.len());
    let objects = gathering.arrange(stream.objects);
    let functions = relocating::moved_functions(&stream, &gathering);
    let remaining = relocating::remaining_lists(&stream, &lists, &gathering)?.bytes();
    let shortened = Stream {
        objects: &objects,
        symbols: &[],
        lists: &remaining,
        functions: &functions,
        ..stream
    };
    let places = shortened.write(&mut block, layout);
    drop(objects);
    let heap = HEAP_OFFSET..block.len();

    let runtime = RuntimeObjects::append(&mut block, &stream.symbol_names()?, tags)?;
    let relocator = Relocator { gathering: &gathering, places: &places, runtime: &runtime, tags };
    relocator.relocate(&mut block, &lists)?;

    let tag_list = block.append(&stream::offset_list(gathering.sorted_places(&lists.tags)));
    let pointer_bits = block.append_pointer_bits();
    let header = Header {
        address: block.address(),
        size: block.len(),
        checksum: checksum(&block.bytes()[heap.clone()]),
        nothing: runtime.nothing(),
        symbols: runtime.top_symbols,
        tag_list,
        pointer_bits,
        written: gathering.bounds().map(|offset| HEAP_OFFSET + offset),
    };
    Ok(Prelinked { block: block.finish(header), heap })
}

/// Each image has an address of its own, and a build that is repeated chooses the same.
fn address_for(heap: &[u8]) -> usize {
    ADDRESSES.start + checksum(heap) % (ADDRESSES.len() / ADDRESS_STEP) * ADDRESS_STEP
}

fn checksum(bytes: &[u8]) -> usize {
    crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, bytes) as usize
}
