//! Counts the kernels that a program launches, with no help from the program.
//!
//! A check names this library in `LD_AUDIT`. glibc's loader then asks it about each symbol of the
//! CUDA driver that anyone binds or looks up, and it answers with a wrapper for those that launch.
//! A preloaded library would miss them, since Julia calls `dlsym` on the driver's own handle.
//!
//! `image/build.rs` compiles this crate. It is never part of a download.
#![no_std]
#![cfg(target_os = "linux")]

mod counts;
mod wrappers;

use core::ffi::{CStr, c_char, c_uint, c_void};

/// Asks the loader about bindings to an object.
const LA_FLG_BINDTO: c_uint = 1;
/// Asks the loader about bindings from an object.
const LA_FLG_BINDFROM: c_uint = 2;

/// The start of glibc's `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    address: usize,
    name: *const c_char,
}

/// The start of an `Elf64_Sym`.
#[repr(C)]
pub struct Symbol {
    name_and_kind: u64,
    address: usize,
}

/// The loader's first call, in each process.
///
/// # Safety
/// Only the loader may call it.
#[cfg_attr(embedded, unsafe(no_mangle))]
pub unsafe extern "C" fn la_version(_newest: c_uint) -> c_uint {
    counts::open();
    1
}

/// # Safety
/// Only the loader may call it.
#[cfg_attr(embedded, unsafe(no_mangle))]
pub unsafe extern "C" fn la_objopen(
    object: &LinkMap,
    _space: isize,
    _cookie: *mut usize,
) -> c_uint {
    // SAFETY: every object has a name, though the program's is empty.
    let path = unsafe { CStr::from_ptr(object.name) }.to_bytes();
    let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or(path);
    // What the driver calls of its own is no launch of the program's.
    if name.starts_with(b"libcuda.so") { LA_FLG_BINDTO } else { LA_FLG_BINDFROM }
}

/// Returns the address that the symbol is to have.
///
/// # Safety
/// Only the loader may call it.
#[cfg_attr(embedded, unsafe(no_mangle))]
pub unsafe extern "C" fn la_symbind64(
    symbol: &Symbol,
    _index: c_uint,
    _from: *mut c_void,
    _to: *mut c_void,
    _flags: *mut c_uint,
    name: *const c_char,
) -> usize {
    // SAFETY: the loader passes the symbol's name.
    wrappers::wrap(unsafe { CStr::from_ptr(name) }.to_bytes(), symbol.address)
}

#[cfg(embedded)]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
