//! Getting control at the right moment.
//!
//! Julia calls `jl_register_fptrs` when it has restored an image's objects, before it starts a
//! thread or runs any Julia code. That call goes through a variable in libjulia, which the stub
//! borrows once.

use core::ffi::c_void;

use jlkiln_layout::trampoline::jump_variable;

use crate::julia::{self, Object};
use crate::refusal;

/// It gets the address of the library that was restored.
type Action = unsafe fn(*mut c_void);

#[derive(Clone, Copy)]
struct Hook {
    variable: *mut *const c_void,
    original: *const c_void,
    action: Action,
}

static mut HOOK: Option<Hook> = None;

/// # Safety
/// The process must have one thread until `action` has run.
pub unsafe fn when_restored(action: Action) {
    // SAFETY: this is one of libjulia's functions, and no other thread is using it or the hook.
    unsafe {
        let Some(variable) = jump_variable(julia::jl_register_fptrs as *const c_void) else {
            refusal::unknown_julia()
        };
        HOOK = Some(Hook { variable, original: *variable, action });
        *variable = on_restored as *const c_void;
    }
}

unsafe extern "C" fn on_restored(
    base: *mut c_void,
    functions: *const c_void,
    methods: *const Object,
    count: usize,
) {
    // SAFETY: there is still one thread, and the arguments are those that Julia meant for the
    // original.
    unsafe {
        let Some(hook) = HOOK else { return };
        *hook.variable = hook.original;
        julia::jl_register_fptrs(base, functions, methods, count);
        (hook.action)(base);
    }
}
