//! What the collector of Julia 1.12 must be told about the heap, before its first collection. That of
//! 1.13 does not walk an image.

use core::ffi::{c_int, c_uint};
use core::ptr::null_mut;

use jlkiln_layout::heap::Header;
use jlkiln_layout::structs::ArrayList;

use crate::libc;

unsafe extern "C" {
    /// For each loaded heap, the list of its tags.
    static jl_image_relocs: ArrayList;
    fn ijl_gc_set_cb_pre_gc(callback: unsafe extern "C" fn(c_int), is_enabled: c_int);
    fn ijl_gc_get_max_memory() -> u64;
    fn jl_gc_perm_alloc(size: usize, zero: c_int, alignment: c_uint, offset: c_uint) -> *mut u8;
}

/// What is counted for the heap takes at most one part in so many of Julia's memory limit.
const SHARE_OF_LIMIT: usize = 32;

/// The block that the collector has yet to hear of.
static mut UNANNOUNCED: *mut u8 = null_mut();

/// # Safety
/// `block` must be placed, and Julia must have one thread.
pub unsafe fn announce_before_first_collection(block: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe {
        UNANNOUNCED = block;
        ijl_gc_set_cb_pre_gc(announce, 1);
    }
}

unsafe extern "C" fn announce(_is_full: c_int) {
    // SAFETY: the collector runs only once the sysimage is restored, which is the first heap. All
    // other threads are stopped.
    unsafe {
        let block = UNANNOUNCED;
        if block.is_null() {
            return;
        }
        UNANNOUNCED = null_mut();
        let header = *block.cast::<Header>();
        // Julia was shown an empty list of tags, so that it would relocate none. Its collector
        // walks that list to clear the marks.
        *jl_image_relocs.items = block.add(header.tag_list);
        count_as_alive(header.size);
    }
}

/// A full collection walks the whole image, but Julia paces those by the other objects alone. A
/// program that keeps few of them would spend much of its time there.
///
/// Julia counts a permanent allocation as alive. Nothing writes to this one, so it takes no memory.
unsafe fn count_as_alive(size: usize) {
    // SAFETY: the collector is initialised, and neither of its functions starts a collection.
    unsafe {
        let size = size.min(ijl_gc_get_max_memory() as usize / SHARE_OF_LIMIT);
        // Julia would throw if the address space were used up, and here nothing could catch that.
        if has_address_space(2 * size) {
            jl_gc_perm_alloc(size, 0, 1, 0);
        }
    }
}

fn has_address_space(size: usize) -> bool {
    // SAFETY: the kernel chooses a free range, and nothing uses it before it is given back.
    unsafe {
        let given = libc::mmap(null_mut(), size, libc::PROT_READ_WRITE, libc::MAP_EMPTY, -1, 0);
        given != libc::MAP_FAILED && libc::munmap(given, size) == 0
    }
}
