//! `Sys.CPU_NAME` would be in the image, and its length would move every later object.

use core::ffi::{c_char, c_void};

use crate::lookup::Next;

// SAFETY: the type is the one in the symbol's header.
static TO_STRING: Next<unsafe extern "C" fn(*const c_char) -> *mut c_void> =
    unsafe { Next::new(c"ijl_cstr_to_string") };

/// What Julia code gets when it looks up the function that names the processor.
pub fn stand_in(name: &[u8]) -> Option<usize> {
    name.ends_with(b"jl_get_cpu_name").then_some(cpu_name as *const () as usize)
}

extern "C" fn cpu_name() -> *mut c_void {
    // SAFETY: Julia code is running, so its runtime is there.
    unsafe { TO_STRING.get()(c"generic".as_ptr()) }
}
