//! Julia 1.13 makes a `nothing` of its own, and takes the image's only when it restores the heap. Its
//! root task is older than that, and would go on holding the first.
//!
//! In between, Julia calls `jl_init_codegen`. This borrows that function's variable once.

use core::ffi::c_void;

use jlkiln_layout::structs::TaskReferences;
use jlkiln_layout::trampoline::jump_variable;

unsafe extern "C" {
    fn ijl_get_current_task() -> *mut TaskReferences;
    fn jl_init_codegen();
}

#[derive(Clone, Copy)]
struct Hook {
    variable: *mut *const c_void,
    original: *const c_void,
    nothing: *mut u8,
}

static mut HOOK: Option<Hook> = None;

/// If the function is no trampoline this does nothing, and the build's probe refuses the image.
///
/// # Safety
/// Julia must not have started.
pub unsafe fn give_to_root_task(nothing: *mut u8) {
    // SAFETY: this is one of libjulia's functions, and there is one thread.
    unsafe {
        let Some(variable) = jump_variable(jl_init_codegen as *const c_void) else { return };
        HOOK = Some(Hook { variable, original: *variable, nothing });
        *variable = before_code_generator_starts as *const c_void;
    }
}

unsafe extern "C" fn before_code_generator_starts() {
    // SAFETY: there is still one thread, and it runs the root task.
    unsafe {
        let Some(hook) = HOOK else { return };
        *hook.variable = hook.original;
        let fields = &mut *ijl_get_current_task();
        // A task that waits in no queue has `nothing` for its successor.
        let [julias_own, ..] = *fields;
        for field in fields.iter_mut().filter(|field| **field == julias_own) {
            *field = hook.nothing;
        }
        jl_init_codegen();
    }
}
