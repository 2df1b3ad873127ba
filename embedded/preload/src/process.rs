//! This process's arguments and variables, read from its stack since libc may not be ready.

use core::ffi::{CStr, c_char};

unsafe extern "C" {
    /// It points at the count of arguments. They follow, and then the variables.
    safe static __libc_stack_end: *const *const c_char;
}

/// # Safety
/// `list` must end with a null pointer.
unsafe fn strings(list: *const *const c_char) -> impl Iterator<Item = &'static [u8]> {
    // SAFETY: the caller's promise.
    let pointers = (0..).map(move |index| unsafe { *list.add(index) });
    // SAFETY: the kernel has put a string there.
    pointers.take_while(|it| !it.is_null()).map(|it| unsafe { CStr::from_ptr(it) }.to_bytes())
}

fn arguments() -> impl Iterator<Item = &'static [u8]> {
    // SAFETY: this is how the kernel lays out the stack.
    unsafe { strings(__libc_stack_end.add(1)) }
}

/// `prefix` is the variable's name and `=`.
pub fn variable(prefix: &[u8]) -> Option<&'static [u8]> {
    // SAFETY: this is how the kernel lays out the stack.
    let mut variables = unsafe { strings(__libc_stack_end.add(arguments().count() + 2)) };
    variables.find_map(|pair| pair.strip_prefix(prefix))
}

/// Whether this is a Julia whose output goes into an image.
pub fn shapes_image() -> bool {
    let is_julia = arguments().next().is_some_and(|program| program.ends_with(b"/julia"));
    is_julia && (writes_heap() || compiles_kernels())
}

pub fn writes_heap() -> bool {
    arguments().any(|flag| flag == b"--output-ji" || flag == b"--output-o")
}

/// GPUCompiler leaves a kernel's functions in an order that depends on addresses.
fn compiles_kernels() -> bool {
    variable(b"JLKILN_REQUEST=").is_some_and(|file| file.ends_with(b"/CompileKernels.toml"))
}

/// Whether Julia takes its script from the standard input, as a precompile process does.
pub fn reads_script() -> bool {
    arguments().last() == Some(b"-")
}
