//! Each library is loaded at a fixed place.
//!
//! The loader lets the kernel choose, and that takes the highest gap that fits. So every gap above
//! a boundary is filled first, and the library then ends at that boundary.

use core::arch::naked_asm;
use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::glibc::{PT_LOAD, Segment};
use crate::kernel::{self, MAP_MEMORY, MAP_PRIVATE, NO_FILE, OPEN_TO_READ, PAGE, number};
use crate::lookup::Next;
use crate::{gpu_driver, threads};

/// Each call of `dlopen` gets so much room.
const SLOT: usize = 1 << 31;
static NEXT_SLOT: AtomicUsize = AtomicUsize::new(0x6e00_0000_0000);

// SAFETY: the type is the one in the symbol's header.
static LIBC_DLOPEN: Next<usize> = unsafe { Next::new(c"dlopen") };

/// It ends in a jump, since `dlopen` searches the run path of whoever calls it.
#[unsafe(naked)]
#[cfg_attr(embedded, unsafe(no_mangle))]
unsafe extern "C" fn dlopen() {
    naked_asm!(
        "push rsi", "push rsi", "push rdi",
        "mov rdi, rsp",
        "call {}",
        "pop rdi", "pop rsi", "pop rsi",
        "jmp rax",
        sym prepare,
    )
}

/// Returns libc's `dlopen`.
unsafe extern "C" fn prepare(name: &mut *const c_char) -> usize {
    crate::start();
    if threads::is_main() && !name.is_null() {
        // SAFETY: `dlopen` was given a C string.
        let text = unsafe { CStr::from_ptr(*name) };
        match gpu_driver::stand_in(text.to_bytes()) {
            Some(other) => *name = other.as_ptr(),
            None => make_room_for(text),
        }
    }
    LIBC_DLOPEN.get()
}

/// Some kernels put a large file at a multiple of 2 MB. A library that starts at one anyway lies in
/// the same place on all of them.
fn make_room_for(name: &CStr) {
    let take_slot = || NEXT_SLOT.fetch_sub(SLOT, Relaxed);
    let opened = kernel::with_file(name, OPEN_TO_READ, |file| {
        let start = take_slot();
        let size = loaded_size(file);
        fill_above(start + size + PAGE);
        // Kernels before 6.7 need that spare page, or they go 2 MB lower.
        if place_for(file, size) != start {
            fill_above(start + size);
        }
    });
    // The loader searches for a bare name, so the library may still be found.
    if opened.is_none() && !name.to_bytes().contains(&b'/') {
        fill_above(take_slot());
    }
}

/// The span of the segments in an ELF file, whose headers linkers put right after its own.
fn loaded_size(file: usize) -> usize {
    const HEADER_SIZE: usize = 64;
    const SEGMENT_COUNT: usize = 56;
    let mut buffer = [0; PAGE];
    let Some((header, rest)) = kernel::read(file, &mut buffer).split_at_checked(HEADER_SIZE) else {
        return 0;
    };
    let records = rest.chunks_exact(size_of::<Segment>()).take(header[SEGMENT_COUNT].into());
    // SAFETY: each record has the size of a segment, and any bytes make one.
    let segments = records.map(|it| unsafe { it.as_ptr().cast::<Segment>().read_unaligned() });
    let end = segments.filter(|it| it.kind == PT_LOAD).map(|it| it.end()).max().unwrap_or(0);
    end.min(SLOT - PAGE).next_multiple_of(PAGE)
}

/// Where the kernel would put `size` bytes of `file` now.
fn place_for(file: usize, size: usize) -> usize {
    // SAFETY: the mapping is never used.
    unsafe {
        let place = kernel::call(number::MMAP, &[0, size, 1, MAP_PRIVATE, file, 0]) as usize;
        kernel::call(number::MUNMAP, &[place, size]);
        place
    }
}

/// The pages cannot be read or written, so they take no memory.
fn fill_above(boundary: usize) {
    let mut size = 1 << 44;
    while size >= PAGE {
        // SAFETY: the kernel chooses a place that is free.
        let place = unsafe { kernel::call(number::MMAP, &[0, size, 0, MAP_MEMORY, NO_FILE, 0]) };
        if place < boundary as isize {
            // SAFETY: this has just been mapped, if it is an address at all.
            unsafe { kernel::call(number::MUNMAP, &[place as usize, size]) };
            size /= 2;
        }
    }
}
