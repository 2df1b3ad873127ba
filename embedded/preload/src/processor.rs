//! `Sys.CPU_NAME` would be in the image, and its length would move every later object. So would the
//! count of the cores that this process may use.

use core::ffi::{c_char, c_int, c_void};

use crate::lookup::Next;
use crate::process;

// SAFETY: the type is the one in the symbol's header.
static TO_STRING: Next<unsafe extern "C" fn(*const c_char) -> *mut c_void> =
    unsafe { Next::new(c"ijl_cstr_to_string") };

unsafe extern "C" {
    fn strdup(text: *const c_char) -> *mut c_char;
}

/// What Julia code gets when it looks up a function that describes the processor.
pub fn stand_in(name: &[u8]) -> Option<usize> {
    if name.ends_with(b"jl_effective_threads") {
        return Some(usable_cores as *const () as usize);
    }
    // Other packages choose their code by what LLVM says, so only a process that asks is given this.
    if name.starts_with(b"LLVMGetHostCPU") && process::variable(b"JLKILN_PLAIN_HOST=").is_some() {
        let function = if name.ends_with(b"Name") { llvm_cpu_name } else { llvm_cpu_features };
        return Some(function as *const () as usize);
    }
    name.ends_with(b"jl_get_cpu_name").then_some(cpu_name as *const () as usize)
}

/// The build sets this variable to the cores that it records.
extern "C" fn usable_cores() -> c_int {
    let count = process::variable(b"JULIA_CPU_THREADS=").unwrap_or_default();
    str::from_utf8(count).ok().and_then(|count| count.parse().ok()).unwrap_or(1)
}

extern "C" fn cpu_name() -> *mut c_void {
    // SAFETY: Julia code is running, so its runtime is there.
    unsafe { TO_STRING.get()(c"generic".as_ptr()) }
}

extern "C" fn llvm_cpu_name() -> *mut c_char {
    // SAFETY: it is a C string. The caller may free the copy, as it may LLVM's.
    unsafe { strdup(c"x86-64".as_ptr()) }
}

extern "C" fn llvm_cpu_features() -> *mut c_char {
    // SAFETY: as above.
    unsafe { strdup(c"".as_ptr()) }
}
