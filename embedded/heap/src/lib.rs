//! The start-up code of a prelinked image. The crate `prelink` says what it is given.
//!
//! It must run before Julia has made any object. Julia 1.12 then asks the loader for the symbol
//! `jl_system_image_data`. Here that is an indirect function, so the loader calls [`find_heap`] for its
//! address. Julia 1.13 calls [`describe_image`] instead, through `jl_image_unpack`.
//!
//! `image/build.rs` compiles this crate into one object file, as it does the stub.
#![no_std]
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod checksum;
mod collector;
mod libc;
mod nothing;
mod placing;
mod symbols;

use core::ffi::c_void;
use core::ptr::null_mut;

use jlkiln_layout::heap::{HEAP_OFFSET, Header};
use jlkiln_layout::structs::ImageDescription;

unsafe extern "C" {
    /// Where the loader has put the block. The build adds it to the image.
    static mut jlkiln_prelinked_block: Header;

    static mut jl_nothing: *mut u8;
}

#[cfg(embedded)]
core::arch::global_asm!(
    ".text",
    ".globl jl_system_image_data",
    ".type jl_system_image_data, @gnu_indirect_function",
    "jl_system_image_data:",
    "jmp {}",
    sym find_heap,
);

#[cfg_attr(embedded, unsafe(export_name = "jl_image_unpack"))]
pub static UNPACK: unsafe extern "C" fn(*mut c_void, &mut ImageDescription) = describe_image;

/// Where the block lies, once it is placed.
static mut BLOCK: *mut u8 = null_mut();

/// Returns the address of the heap. If Julia has not started, this prepares Julia 1.12 for it.
///
/// # Safety
/// Only the loader may call it.
pub unsafe extern "C" fn find_heap() -> *mut u8 {
    // SAFETY: the loader holds its lock, and a Julia that has no `nothing` yet has no other thread.
    unsafe {
        // A Julia that runs on another image only looks at this one.
        if BLOCK.is_null() && !jl_nothing.is_null() {
            return (&raw mut jlkiln_prelinked_block).cast::<u8>().add(HEAP_OFFSET);
        }
        if BLOCK.is_null() {
            let header = place_block();
            // Julia 1.12 keeps a `nothing` that it finds.
            jl_nothing = BLOCK.add(header.nothing);
            checksum::answer_for(BLOCK.add(HEAP_OFFSET), header.checksum as u32);
            collector::announce_before_first_collection(BLOCK);
        }
        BLOCK.add(HEAP_OFFSET)
    }
}

/// Prepares Julia 1.13 for the heap. `library` is the loader's handle of this image.
///
/// # Safety
/// Only Julia may call it, once, before it has started.
unsafe extern "C" fn describe_image(library: *mut c_void, description: &mut ImageDescription) {
    // SAFETY: the caller's promise. Every image exports those two symbols.
    unsafe {
        let header = place_block();
        nothing::give_to_root_task(BLOCK.add(header.nothing));
        description.tables = libc::dlsym(library, c"jl_image_pointers".as_ptr());
        description.heap = BLOCK.add(HEAP_OFFSET);
        description.heap_size = *libc::dlsym(library, c"jl_system_image_size".as_ptr()).cast();
        description.checksum = header.checksum as u32;
    }
}

/// # Safety
/// Julia must not have started, and the block must lie where the loader has put it.
unsafe fn place_block() -> Header {
    let loaded = &raw mut jlkiln_prelinked_block;
    // SAFETY: the caller's promise.
    unsafe {
        let header = *loaded;
        BLOCK = placing::place(loaded.cast(), &header);
        symbols::adopt(BLOCK, &header);
        header
    }
}

#[cfg(embedded)]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo<'_>) -> ! {
    libc::abort()
}
