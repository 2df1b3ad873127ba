//! The few functions of the C library that the stub calls.
//!
//! An image is linked against no libc, so that the builder's sets no floor. The loader then binds
//! the oldest version of each function.

use core::ffi::{c_char, c_int, c_void};
use core::ptr::null_mut;

pub const PATH_MAX: usize = 4096;
pub const RTLD_LAZY: c_int = 1;
pub const O_RDONLY_CLOEXEC: c_int = 0o2000000;
pub const SEEK_END: c_int = 2;
pub const STDERR: c_int = 2;

/// `Dl_info`.
#[repr(C)]
pub struct Library {
    pub file: *const c_char,
    pub base: *mut c_void,
    symbol: [*mut c_void; 2],
}

unsafe extern "C" {
    pub fn calloc(count: usize, size: usize) -> *mut c_void;
    pub safe fn close(descriptor: c_int) -> c_int;
    fn dladdr(address: *const c_void, found: *mut Library) -> c_int;
    pub fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    pub fn dprintf(descriptor: c_int, format: *const c_char, ...) -> c_int;
    pub safe fn _exit(status: c_int) -> !;
    pub fn free(block: *mut c_void);
    pub safe fn lseek(descriptor: c_int, offset: i64, whence: c_int) -> i64;
    pub fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    pub fn read(descriptor: c_int, buffer: *mut u8, size: usize) -> isize;
    /// The oldest version cannot allocate, so `resolved` must have room for [`PATH_MAX`] bytes.
    pub fn realpath(path: *const c_char, resolved: *mut c_char) -> *mut c_char;
    pub fn snprintf(buffer: *mut c_char, size: usize, format: *const c_char, ...) -> c_int;
    pub fn strdup(text: *const c_char) -> *mut c_char;
}

/// The loaded library that holds `address`.
pub fn library_at(address: *const c_void) -> Library {
    let mut found = Library { file: null_mut(), base: null_mut(), symbol: [null_mut(); 2] };
    // SAFETY: `dladdr` takes any address, and writes only to `found`.
    unsafe { dladdr(address, &mut found) };
    found
}

/// `count` numbers, all zero, that last as long as the process.
pub fn allocate<Number: From<u8> + Copy>(count: usize) -> &'static mut [Number] {
    // SAFETY: any count and size are allowed. One more is asked for, so that only a failure gives
    // null.
    let memory = unsafe { calloc(count + 1, size_of::<Number>()) };
    if memory.is_null() {
        crate::refusal::out_of_memory();
    }
    // SAFETY: the memory is new, aligned and large enough, and zero bytes are a valid number.
    unsafe { core::slice::from_raw_parts_mut(memory.cast(), count) }
}
