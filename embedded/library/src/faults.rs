//! SIGSEGV, which Julia must handle in the whole process. Its handler knows only its own threads well.

use core::ffi::{c_int, c_void};

use crate::libc::{self, SIGSEGV, SignalAction, SignalHandler, SignalInfo};

/// Where `ucontext_t` has the stack pointer.
const STACK_POINTER: usize = 160;
/// A fault this near to the stack pointer is in the guard below the stack.
const NEAR: usize = 16 << 10;

unsafe extern "C" {
    /// Null on a thread that has never entered Julia.
    safe fn jl_get_pgcstack() -> *const c_void;
}

static mut JULIAS: Option<SignalHandler> = None;
static mut PROGRAMS: Option<SignalHandler> = None;

/// Puts a handler in front of Julia's. `programs` is the one that was there before Julia started.
///
/// # Safety
/// It may be called only once.
pub unsafe fn share_with(programs: &SignalAction) {
    let julias = SignalAction::of(SIGSEGV);
    // SAFETY: the handler that reads the two is not in place yet.
    unsafe {
        JULIAS = julias.handler();
        PROGRAMS = programs.handler();
        if julias.handler().is_some() {
            let ours = SignalAction { address: on_fault as *const () as usize, ..julias };
            libc::sigaction(SIGSEGV, Some(&ours), None);
        }
    }
}

unsafe extern "C" fn on_fault(signal: c_int, info: &mut SignalInfo, context: *mut c_void) {
    // SAFETY: the kernel passes a `ucontext_t`, and each handler takes what the kernel passes.
    unsafe {
        // A virtual machine, such as Java's, gets faults of its own all the time.
        if let Some(programs) = PROGRAMS
            && jl_get_pgcstack().is_null()
        {
            return programs(signal, info, context);
        }
        // Julia throws a `StackOverflowError` only for an address within the stack. It counts the
        // guard as part of that on its own threads, but not on the program's.
        let stack_pointer = context.byte_add(STACK_POINTER).cast::<usize>().read();
        if info.address.abs_diff(stack_pointer) < NEAR {
            info.address += 2 * NEAR;
        }
        if let Some(julias) = JULIAS {
            julias(signal, info, context);
        }
    }
}
