//! The few functions of the C library that this crate calls.

use core::ffi::{c_char, c_int, c_void};

pub const PROT_NONE: c_int = 0;
pub const PROT_READ: c_int = 1;
pub const PROT_READ_WRITE: c_int = 3;
/// `MAP_PRIVATE`, `MAP_ANONYMOUS` and `MAP_NORESERVE`.
pub const MAP_EMPTY: c_int = 0x4022;
pub const MAP_FAILED: *mut u8 = usize::MAX as *mut u8;
/// `MREMAP_MAYMOVE` and `MREMAP_FIXED`.
pub const MREMAP_TO_ADDRESS: c_int = 3;
pub const MADV_POPULATE_WRITE: c_int = 23;

pub const PT_LOAD: u32 = 1;
pub const PT_GNU_RELRO: u32 = 0x6474_e552;
pub const PF_W: u32 = 2;

/// The start of `dl_phdr_info`.
#[repr(C)]
pub struct Library {
    pub base: usize,
    name: *const c_char,
    pub segments: *const Segment,
    pub segment_count: u16,
}

/// `Elf64_Phdr`.
#[repr(C)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    offset: usize,
    pub address: usize,
    physical_address: usize,
    pub file_size: usize,
    pub size: usize,
    alignment: usize,
}

pub type Visitor = unsafe extern "C" fn(&Library, usize, *mut c_void) -> c_int;

unsafe extern "C" {
    #[cfg(embedded)]
    pub safe fn abort() -> !;
    pub fn dl_iterate_phdr(visit: Visitor, argument: *mut c_void) -> c_int;
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> *const c_void;
    pub fn getenv(name: *const c_char) -> *const c_char;
    pub fn madvise(at: *mut u8, size: usize, advice: c_int) -> c_int;
    pub fn mmap(
        at: *mut u8,
        size: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut u8;
    pub fn mprotect(at: *mut u8, size: usize, access: c_int) -> c_int;
    pub fn mremap(at: *mut u8, size: usize, new_size: usize, flags: c_int, ...) -> *mut u8;
    pub fn munmap(at: *mut u8, size: usize) -> c_int;
}
