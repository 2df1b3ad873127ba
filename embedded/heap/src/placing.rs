//! Making the block's pointers right: by moving it to its address, or else by changing them all.

use jlkiln_layout::heap::{Header, PAGE};

use crate::libc;

/// Returns where the block lies from now on.
///
/// # Safety
/// `loaded` must be the block as the loader has mapped it, and nothing may use it yet.
pub unsafe fn place(loaded: *mut u8, header: &Header) -> *mut u8 {
    let wanted = header.address as *mut u8;
    // SAFETY: the caller's promise. The pages that are replaced have just been reserved.
    unsafe {
        let wants_random = !libc::getenv(c"JLKILN_RANDOM_HEAP".as_ptr()).is_null();
        if !wants_random && reserve(wanted, header.size) {
            let size = header.size;
            if libc::mremap(loaded, size, size, libc::MREMAP_TO_ADDRESS, wanted) == wanted {
                // Otherwise a backtrace would take code that came to lie here for the image's.
                reserve(loaded, size);
                copy_written_pages(wanted, header);
                return wanted;
            }
            libc::munmap(wanted, size);
        }
        relocate(loaded, header);
    }
    loaded
}

/// One call costs less than a fault for each page. A kernel that does not know it takes the faults.
fn copy_written_pages(block: *mut u8, header: &Header) {
    let [start, end] = header.written;
    let first_page = start - start % PAGE;
    // SAFETY: this advice changes no contents.
    unsafe {
        libc::madvise(block.wrapping_add(first_page), end - first_page, libc::MADV_POPULATE_WRITE)
    };
}

/// Takes the range, if it is free.
fn reserve(start: *mut u8, size: usize) -> bool {
    // SAFETY: without `MAP_FIXED` the address is a wish, and nothing is replaced.
    unsafe {
        let given = libc::mmap(start, size, libc::PROT_NONE, libc::MAP_EMPTY, -1, 0);
        if given != start && given != libc::MAP_FAILED {
            libc::munmap(given, size);
        }
        given == start
    }
}

unsafe fn relocate(block: *mut u8, header: &Header) {
    const GROUP: usize = usize::BITS as usize;
    let distance = (block as usize).wrapping_sub(header.address);
    let words = block.cast::<usize>();
    let word_count = header.pointer_bits / size_of::<usize>();
    for group in 0..word_count / GROUP {
        // SAFETY: the bits follow the words that they stand for.
        let mut bits = unsafe { *words.add(word_count + group) };
        while bits != 0 {
            let word = words.wrapping_add(group * GROUP + bits.trailing_zeros() as usize);
            // SAFETY: each bit stands for a word of the block.
            unsafe { *word = (*word).wrapping_add(distance) };
            bits &= bits - 1;
        }
    }
}
