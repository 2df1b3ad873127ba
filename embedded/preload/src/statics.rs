//! LLVM builds some tables on first use, as C++ static variables. Whichever thread comes first must
//! not pay for them from its own arena.

use core::ffi::c_int;
use core::sync::atomic::{AtomicU32, Ordering::*};

use crate::kernel::{self, number};
use crate::threads;

/// The states of a guard, as libstdc++ has them.
const UNTOUCHED: u32 = 0;
const DONE: u32 = 1;
const PENDING: u32 = 0x100;
const FUTEX_WAKE: usize = 1;

/// Returns 1 if the caller is to initialise the variable.
#[cfg_attr(embedded, unsafe(no_mangle))]
extern "C" fn __cxa_guard_acquire(guard: &AtomicU32) -> c_int {
    while let Err(state) = guard.compare_exchange(UNTOUCHED, PENDING, Acquire, Acquire) {
        if state & DONE != 0 {
            return 0;
        }
        // SAFETY: it takes no argument.
        unsafe { kernel::call(number::SCHED_YIELD, &[]) };
    }
    threads::with_current(|thread| thread.open_statics += 1);
    1
}

#[cfg_attr(embedded, unsafe(no_mangle))]
extern "C" fn __cxa_guard_release(guard: &AtomicU32) {
    leave(guard, DONE);
}

#[cfg_attr(embedded, unsafe(no_mangle))]
extern "C" fn __cxa_guard_abort(guard: &AtomicU32) {
    leave(guard, UNTOUCHED);
}

fn leave(guard: &AtomicU32, state: u32) {
    threads::with_current(|thread| thread.open_statics -= 1);
    guard.store(state, Release);
    // A library that calls libstdc++'s own function waits on the guard.
    // SAFETY: the guard is a valid address.
    unsafe {
        kernel::call(number::FUTEX, &[guard.as_ptr() as usize, FUTEX_WAKE, i32::MAX as usize])
    };
}
