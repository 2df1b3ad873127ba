//! The call in which Julia's event loop waits for its pipes, its children and its timers.

use core::ffi::c_int;

use crate::kernel::{self, number};
use crate::{children, clock, waiting};

/// `epoll_event`, as libuv fills it.
#[repr(C)]
struct Event {
    kinds: u32,
    file: c_int,
    unused: u32,
}

#[cfg_attr(embedded, unsafe(no_mangle))]
unsafe extern "C" fn epoll_pwait(
    poll: c_int,
    events: *mut Event,
    most: c_int,
    timeout: c_int,
    signals: usize,
) -> c_int {
    let arguments = [poll as usize, events as usize, most as usize, timeout as usize, signals, 8];
    // SAFETY: the arguments are passed on as they came, with the size of a set of signals.
    let wait =
        || kernel::as_libc(unsafe { kernel::call(number::EPOLL_PWAIT, &arguments) }) as c_int;
    if !crate::is_active() {
        return wait();
    }
    children::wait_while_at_work();
    let count = wait();
    if count > 0 {
        // SAFETY: the kernel has written so many. It lists them in the order in which they happened.
        let events = unsafe { core::slice::from_raw_parts_mut(events, count as usize) };
        events.sort_unstable_by_key(|event| event.file);
    }
    if count == 0 && timeout > 0 {
        clock::note_timeout(timeout as u64);
    }
    if count == 0 && timeout == 0 {
        waiting::note_poll();
    } else {
        waiting::note_progress();
    }
    count
}
