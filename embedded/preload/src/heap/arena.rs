//! One thread's share of the heap: a range of addresses for each small class, and one for all the
//! large ones.
//!
//! The lowest free block is always the one given out, so the order of frees does not matter. That
//! order varies, since LLVM frees by walking tables whose keys include addresses in the host's libc.
//! Every block starts as zeros, since Julia writes some padding out as it finds it.

use super::classes::{self, size_of_class};
use super::free_set::FreeSet;
use crate::kernel::{self, MAP_FIXED_NOREPLACE, MAP_MEMORY, NO_FILE, PAGE, READ_WRITE, number};

pub const SIZE: usize = 1 << 39;
const RANGE: usize = 1 << 31;
/// A small class's range starts with its [`FreeSet`], and its blocks follow at this offset.
const BLOCKS: usize = 32 << 20;
/// From this class on, a block is whole pages, which go back to the system when it is freed. The
/// word before it holds its class.
const FIRST_LARGE: usize = 96;
const GROWTH: usize = 1 << 20;
const MADV_DONTNEED: usize = 4;

const _: () = assert!(size_of::<FreeSet>() <= BLOCKS && RANGE / 16 <= super::free_set::CAPACITY);

/// How many of a range's bytes were ever given out, and how many are mapped.
#[derive(Clone, Copy)]
struct Extent {
    used: usize,
    mapped: usize,
}

pub struct Arena {
    pub start: usize,
    extents: [Extent; FIRST_LARGE + 1],
    /// For each large class, the first of its free blocks. Each holds the address of the next
    /// higher one.
    free_lists: [usize; classes::COUNT],
}

/// # Safety
/// `block` must have come from an arena.
pub unsafe fn class_at(block: usize) -> usize {
    match block % SIZE / RANGE {
        small @ ..FIRST_LARGE => small,
        // SAFETY: a large block has its class before it.
        _ => unsafe { *(block as *const usize).sub(1) },
    }
}

/// Gives the pages of a large block back. Any thread may do that.
///
/// # Safety
/// `block` must have come from an arena, and be used no more.
pub unsafe fn discard(block: usize, class: usize) {
    if class >= FIRST_LARGE {
        // SAFETY: the caller's promise.
        unsafe { release(block, block + size_of_class(class)) };
    }
}

/// # Safety
/// Nothing may be in use from `start` to `end`.
unsafe fn release(start: usize, end: usize) {
    let first_page = start.next_multiple_of(PAGE);
    if let Some(size @ 1..) = (end / PAGE * PAGE).checked_sub(first_page) {
        // SAFETY: the caller's promise.
        unsafe { kernel::call(number::MADVISE, &[first_page, size, MADV_DONTNEED]) };
    }
}

impl Arena {
    pub const UNUSED: Self = Self {
        start: 0,
        extents: [Extent { used: 0, mapped: 0 }; FIRST_LARGE + 1],
        free_lists: [0; classes::COUNT],
    };

    fn range(&self, class: usize) -> usize {
        self.start + class.min(FIRST_LARGE) * RANGE
    }

    /// `None` for a small class that has had no block yet.
    fn free_set(&mut self, class: usize) -> Option<&mut FreeSet> {
        // SAFETY: the start of a range is mapped along with its first block.
        (self.extents[class].mapped > 0).then(|| unsafe { &mut *(self.range(class) as *mut _) })
    }

    /// `None` if there is no room.
    pub fn allocate(&mut self, class: usize) -> Option<usize> {
        let reused =
            if class < FIRST_LARGE { self.reuse_small(class) } else { self.reuse_large(class) };
        reused.or_else(|| self.extend(class))
    }

    fn reuse_small(&mut self, class: usize) -> Option<usize> {
        let size = size_of_class(class);
        let block = self.range(class) + BLOCKS + self.free_set(class)?.take_lowest()? * size;
        // SAFETY: the block is mapped, and was free.
        unsafe { (block as *mut u8).write_bytes(0, size) };
        Some(block)
    }

    fn reuse_large(&mut self, class: usize) -> Option<usize> {
        let block = Some(self.free_lists[class]).filter(|block| *block != 0)?;
        // SAFETY: a free block is all zeros but for this link.
        self.free_lists[class] = unsafe { (block as *mut usize).replace(0) };
        Some(block)
    }

    fn extend(&mut self, class: usize) -> Option<usize> {
        let range = self.range(class);
        let is_large = class >= FIRST_LARGE;
        let extent = &mut self.extents[class.min(FIRST_LARGE)];
        let offset = if is_large { extent.used + PAGE } else { extent.used.max(BLOCKS) };
        let end = offset + size_of_class(class);
        let more = end.saturating_sub(extent.mapped).next_multiple_of(GROWTH);
        let limit = if is_large { SIZE / 2 } else { RANGE };
        if end > limit || (more > 0 && !map(range + extent.mapped, more)) {
            return None;
        }
        *extent = Extent { used: end, mapped: extent.mapped + more };
        if is_large {
            // SAFETY: the page before the block has just been set aside for this.
            unsafe { *((range + offset) as *mut usize).sub(1) = class };
        }
        Some(range + offset)
    }

    /// # Safety
    /// `block` must have come from this arena, and have been discarded.
    pub unsafe fn take_back(&mut self, block: usize, class: usize) {
        if class < FIRST_LARGE {
            let offset = (block - self.range(class) - BLOCKS) as u32;
            if let Some(free) = self.free_set(class) {
                free.insert((offset / size_of_class(class) as u32) as usize);
            }
            return;
        }
        let mut link = &mut self.free_lists[class];
        // SAFETY: each block of the list starts with a link.
        unsafe {
            while (1..block).contains(link) {
                link = &mut *(*link as *mut usize);
            }
            *(block as *mut usize) = core::mem::replace(link, block);
        }
    }

    /// Gives the system the pages that hold only free blocks.
    pub fn release_free_pages(&mut self) {
        for class in 0..FIRST_LARGE {
            let size = size_of_class(class);
            let first = self.range(class) + BLOCKS;
            let count = self.extents[class].used.saturating_sub(BLOCKS) / size;
            let Some(free) = self.free_set(class) else { continue };
            let mut run_start = 0;
            for index in (0..count).filter(|index| !free.contains(*index)).chain([count]) {
                // SAFETY: the blocks of the run are free.
                unsafe { release(first + run_start * size, first + index * size) };
                run_start = index + 1;
            }
        }
    }
}

fn map(address: usize, size: usize) -> bool {
    let arguments = [address, size, READ_WRITE, MAP_MEMORY | MAP_FIXED_NOREPLACE, NO_FILE, 0];
    // SAFETY: this replaces no mapping.
    unsafe { kernel::call(number::MMAP, &arguments) as usize == address }
}

#[cfg(test)]
#[test]
fn the_addresses_do_not_depend_on_the_order_of_frees_and_blocks_are_zeros() {
    let offsets_after = |start: usize, order: [usize; 3], size: usize| {
        let mut arena = Arena { start, ..Arena::UNUSED };
        let class = classes::class_of(size);
        let blocks = [(); 4].map(|()| arena.allocate(class).unwrap());
        // SAFETY: each block has this size, and is freed once.
        unsafe {
            blocks.iter().for_each(|block| (*block as *mut u8).write_bytes(0xff, size));
            for block in order.map(|index| blocks[index]) {
                assert_eq!(class_at(block), class);
                discard(block, class);
                arena.take_back(block, class);
            }
            arena.release_free_pages();
            assert_eq!(*(blocks[2] as *const u8), 0xff);
            let again = [(); 3].map(|()| arena.allocate(class).unwrap());
            let bytes = |block: usize| core::slice::from_raw_parts(block as *const u8, size);
            assert!(again.iter().all(|block| bytes(*block).iter().all(|byte| *byte == 0)));
            again.map(|block| block - start)
        }
    };
    for (number, size) in [(40, 24), (42, 9000), (44, 1 << 20)] {
        let one = offsets_after(number * SIZE, [0, 1, 3], size);
        assert_eq!(one, offsets_after((number + 1) * SIZE, [3, 0, 1], size));
    }
}
