//! Getting control at the right moment.
//!
//! Julia calls `jl_register_fptrs` when it has restored an image's objects, before it starts a
//! thread or runs any Julia code. That call goes through a variable in libjulia, which the stub
//! borrows once.

use core::ffi::c_void;

use jlkiln_layout::{TRAMPOLINE, Trampoline};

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

/// The variable through which `function` jumps to its code, if it is a trampoline.
///
/// # Safety
/// `function` must be one that libjulia exports.
pub unsafe fn jump_variable(function: *const c_void) -> Option<*mut *const c_void> {
    // SAFETY: a trampoline is at least that long.
    let offset = variable_offset(&TRAMPOLINE, unsafe { &*function.cast::<[u8; 11]>() })?;
    Some(function.wrapping_byte_offset(offset) as *mut *const c_void)
}

/// How far from the start of `code` its variable lies, if it is a trampoline.
fn variable_offset(trampoline: &Trampoline, code: &[u8]) -> Option<isize> {
    let load = code.strip_prefix(&trampoline.prefix).unwrap_or(code);
    let (offset, rest) = load.strip_prefix(&trampoline.load)?.split_first_chunk()?;
    let next_instruction = code.len() - rest.len();
    Some(next_instruction as isize + i32::from_le_bytes(*offset) as isize)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trampoline_is_read_with_or_without_its_prefix() {
        let trampoline = &TRAMPOLINE;
        let plain = [0x4c, 0x8b, 0x1d, 0x10, 0, 0, 0, 0x41, 0xff, 0xe3, 0x0f];
        let guarded = [0xf3, 0x0f, 0x1e, 0xfa, 0x4c, 0x8b, 0x1d, 0xf0, 0xff, 0xff, 0xff];
        assert_eq!(variable_offset(trampoline, &plain), Some(7 + 16));
        assert_eq!(variable_offset(trampoline, &guarded), Some(11 - 16));
        assert_eq!(variable_offset(trampoline, &[0x55; 11]), None);
    }
}
