//! Julia 1.12 reads the whole heap at each start for its checksum, by which package caches name the
//! image. The build has computed that already, so this answers the one call.
//!
//! libjulia chooses a function for the processor, and calls it through a variable. If no such variable
//! is found, Julia computes the checksum itself.

use core::ffi::{c_int, c_void};
use core::ops::Range;
use core::slice;

use jlkiln_layout::heap::PAGE;

use crate::libc::{self, Library};

type Checksum = unsafe extern "C" fn(u32, *const u8, usize) -> u32;

unsafe extern "C" {
    fn jl_crc32c(start: u32, bytes: *const u8, size: usize) -> u32;
}

/// The heap, and its checksum.
static mut ANSWER: (*const u8, u32) = (core::ptr::null(), 0);

/// # Safety
/// Julia must have one thread until it has restored the heap.
pub unsafe fn answer_for(heap: *const u8, checksum: u32) {
    // SAFETY: the caller's promise.
    unsafe {
        ANSWER = (heap, checksum);
        redirect(jl_crc32c, answer);
    }
}

unsafe extern "C" fn answer(start: u32, bytes: *const u8, size: usize) -> u32 {
    // SAFETY: there is still one thread, and the arguments are those that were meant for the original.
    unsafe {
        let (heap, checksum) = ANSWER;
        if bytes != heap {
            return jl_crc32c(start, bytes, size);
        }
        redirect(answer, jl_crc32c);
        checksum
    }
}

/// Has each variable of libjulia that holds `old` hold `new`.
unsafe fn redirect(old: Checksum, new: Checksum) {
    let mut change = [old as usize, new as usize];
    // SAFETY: the visitor takes its argument for what it is.
    unsafe { libc::dl_iterate_phdr(redirect_in, (&raw mut change).cast()) };
}

/// Returns 1 once it has seen libjulia, which ends the search.
unsafe extern "C" fn redirect_in(library: &Library, _size: usize, change: *mut c_void) -> c_int {
    // SAFETY: the loader lists so many segments, and `redirect` has passed the two addresses.
    let (segments, [old, new]) = unsafe {
        (slice::from_raw_parts(library.segments, library.segment_count.into()), *change.cast())
    };
    let range = |address, size| library.base + address..library.base + address + size;
    let loaded = || segments.iter().filter(|segment| segment.kind == libc::PT_LOAD);
    let original = jl_crc32c as Checksum as usize;
    if !loaded().any(|segment| range(segment.address, segment.size).contains(&original)) {
        return 0;
    }
    let protected = segments.iter().find(|segment| segment.kind == libc::PT_GNU_RELRO);
    let protected = protected.map_or(0..0, |segment| range(segment.address, segment.size));
    for segment in loaded().filter(|segment| segment.flags & libc::PF_W != 0) {
        let Range { start, end } = range(segment.address, segment.file_size);
        let word = size_of::<usize>();
        for place in (start.next_multiple_of(word)..end - end % word).step_by(word) {
            // SAFETY: the place is in a segment that is loaded.
            unsafe { replace(place as *mut usize, old, new, &protected) };
        }
    }
    1
}

/// The loader has made each page read-only whose last byte is in `protected`.
unsafe fn replace(variable: *mut usize, old: usize, new: usize, protected: &Range<usize>) {
    let page = variable as usize / PAGE * PAGE;
    let is_read_only = protected.contains(&(page + PAGE - 1));
    // SAFETY: the variable is libjulia's, and is written only while its page allows that.
    unsafe {
        if *variable != old {
            return;
        }
        if !is_read_only {
            *variable = new;
        } else if libc::mprotect(page as *mut u8, PAGE, libc::PROT_READ_WRITE) == 0 {
            variable.write_volatile(new);
            libc::mprotect(page as *mut u8, PAGE, libc::PROT_READ);
        }
    }
}
