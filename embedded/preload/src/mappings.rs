//! The collector's pages, tasks' stacks and compiled code lie one after another, from a fixed place.

use core::ffi::c_int;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::kernel::{self, number};
use crate::{collector, threads};

/// Below the heap, where the kernel puts nothing of its own accord.
static NEXT: AtomicUsize = AtomicUsize::new(0x0800_0000_0000);
const STEP: usize = 1 << 16;

#[cfg_attr(embedded, unsafe(no_mangle))]
unsafe extern "C" fn mmap(
    mut address: usize,
    size: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: usize,
) -> isize {
    let is_placed = address == 0 && threads::is_main();
    if is_placed {
        address = NEXT.fetch_add(size.next_multiple_of(STEP), Relaxed);
    }
    let arguments = [address, size, access as usize, flags as usize, file as usize, offset];
    // SAFETY: the arguments are passed on, and an address that was added is only a hint.
    let place = kernel::as_libc(unsafe { kernel::call(number::MMAP, &arguments) });
    if is_placed && place != -1 {
        if place as usize != address {
            crate::stop("this system does not map memory where it is asked to");
        }
        if size == collector::BLOCK_SIZE {
            collector::note_block(address);
        }
    }
    place
}

#[cfg_attr(embedded, unsafe(no_mangle))]
unsafe extern "C" fn mmap64(
    address: usize,
    size: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: usize,
) -> isize {
    // SAFETY: the two are one function on this platform.
    unsafe { mmap(address, size, access, flags, file, offset) }
}
