//! The start-up code of a prelinked image. The crate `prelink` says what it is given.
//!
//! Julia asks the loader for the symbol `jl_system_image_data`, before it has made any object. Here
//! that symbol is an indirect function, so the loader calls [`place_heap`] for its address.
//!
//! `image/build.rs` compiles this crate into one object file, as it does the stub.
#![no_std]
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod checksum;
mod collector;
mod libc;
mod placing;

use core::ffi::c_char;
use core::ptr::null_mut;

use jlkiln_layout::heap::{HEAP_OFFSET, Header, ROOT_SYMBOL};
use jlkiln_layout::structs::Symbol;

unsafe extern "C" {
    /// Where the loader has put the block. The build adds it to the image.
    static mut jlkiln_prelinked_block: Header;

    static mut jl_nothing: *mut u8;
    fn ijl_symbol(name: *const c_char) -> *mut Symbol;
}

#[cfg(embedded)]
core::arch::global_asm!(
    ".text",
    ".globl jl_system_image_data",
    ".type jl_system_image_data, @gnu_indirect_function",
    "jl_system_image_data:",
    "jmp {}",
    sym place_heap,
);

/// Where the block lies, once it is placed.
static mut BLOCK: *mut u8 = null_mut();

/// Returns the address of the heap. The first call prepares Julia for it.
///
/// # Safety
/// Only the loader may call it.
pub unsafe extern "C" fn place_heap() -> *mut u8 {
    let loaded = &raw mut jlkiln_prelinked_block;
    // SAFETY: the loader holds its lock, and a Julia that has no `nothing` yet has no other thread.
    unsafe {
        // A Julia that runs on another image only looks at this one.
        if BLOCK.is_null() && !jl_nothing.is_null() {
            return loaded.cast::<u8>().add(HEAP_OFFSET);
        }
        if BLOCK.is_null() {
            let header = *loaded;
            BLOCK = placing::place(loaded.cast(), &header);
            adopt_runtime_objects(BLOCK, &header);
            checksum::answer_for(BLOCK.add(HEAP_OFFSET), header.checksum as u32);
            collector::announce_before_first_collection(BLOCK);
        }
        BLOCK.add(HEAP_OFFSET)
    }
}

/// Julia keeps a `nothing` that it finds, and makes its first symbol the root of its table.
unsafe fn adopt_runtime_objects(block: *mut u8, header: &Header) {
    let symbol_at =
        |offset| if offset == 0 { null_mut() } else { block.wrapping_add(offset).cast() };
    // SAFETY: Julia has not started, so nothing else reads either.
    unsafe {
        jl_nothing = block.add(header.nothing);
        (*ijl_symbol(ROOT_SYMBOL.as_ptr())).children = header.symbols.map(symbol_at);
    }
}

#[cfg(embedded)]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo<'_>) -> ! {
    libc::abort()
}
