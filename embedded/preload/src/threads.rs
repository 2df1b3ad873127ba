//! Each thread has an arena by the order of its creation, so none can move another's addresses.
//!
//! Julia cuts an image into as many shards as it has threads for, so that number is the same on all
//! machines. `JLKILN_SHARDS_AT_ONCE` says how many of those threads this machine can afford to run.

use core::arch::{asm, global_asm};
use core::ffi::c_int;
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::*};

use crate::heap::{self, ARENAS};
use crate::kernel::{self, number};
use crate::lookup::Next;
use crate::{glibc, process};

const MAIN: usize = 1;
const FUTEX_WAIT: usize = 0;
const FUTEX_WAKE: usize = 1;

type Body = unsafe extern "C" fn(usize) -> usize;

// SAFETY: the type is the one in the symbol's header.
pub static LIBC_CREATE: Next<unsafe extern "C" fn(usize, usize, Body, usize) -> c_int> =
    unsafe { Next::new(c"pthread_create") };

static NEXT_ARENA: AtomicUsize = AtomicUsize::new(MAIN + 1);
/// For each arena, the function that its thread is to run, and the argument.
static BODIES: [[AtomicUsize; 2]; ARENAS] = [const { [const { AtomicUsize::new(0) }; 2] }; ARENAS];
/// How many more shards may be compiled now.
static PERMITS: AtomicU32 = AtomicU32::new(0);

#[repr(C)]
pub struct Thread {
    /// 0 for a thread that uses glibc's heap.
    pub arena: usize,
    /// How many static variables this thread is in the middle of initialising.
    pub open_statics: usize,
}

// Stable Rust has thread-local variables only in `std`.
global_asm!(
    ".section .tbss,\"awT\",@nobits",
    ".p2align 3",
    ".globl jlkiln_thread",
    ".hidden jlkiln_thread",
    "jlkiln_thread: .zero 16",
    ".text",
);

/// Runs `change` on this thread's state. It must not call back here.
pub fn with_current<T>(change: impl FnOnce(&mut Thread) -> T) -> T {
    let thread: *mut Thread;
    // SAFETY: this is how x86-64 finds a thread-local variable, which no other thread uses.
    unsafe {
        asm!(
            "mov {0}, fs:0",
            "add {0}, [rip + jlkiln_thread@GOTTPOFF]",
            out(reg) thread,
            options(nostack, pure, nomem),
        );
        change(&mut *thread)
    }
}

/// False in a process that writes no image.
pub fn is_main() -> bool {
    with_current(|thread| thread.arena == MAIN)
}

/// The arena to allocate from now, if it is not glibc's heap.
pub fn arena() -> Option<usize> {
    let (arena, open_statics) = with_current(|thread| (thread.arena, thread.open_statics));
    (arena == MAIN || (arena != 0 && open_statics == 0)).then_some(arena)
}

pub fn enter_main() {
    with_current(|thread| thread.arena = MAIN);
    let asked = process::variable(b"JLKILN_SHARDS_AT_ONCE=").unwrap_or_default();
    let count = str::from_utf8(asked).ok().and_then(|digits| digits.parse().ok());
    PERMITS.store(count.unwrap_or(1), Relaxed);
}

#[cfg_attr(embedded, unsafe(no_mangle))]
pub unsafe extern "C" fn pthread_create(
    id: usize,
    options: usize,
    body: Body,
    argument: usize,
) -> c_int {
    let arena = NEXT_ARENA.fetch_add(1, Relaxed);
    if !crate::is_active() || arena >= ARENAS {
        // SAFETY: the arguments are passed on as they came.
        return unsafe { LIBC_CREATE.get()(id, options, body, argument) };
    }
    BODIES[arena][0].store(body as usize, Relaxed);
    BODIES[arena][1].store(argument, Relaxed);
    // SAFETY: `enter` runs the body with its argument.
    unsafe { LIBC_CREATE.get()(id, options, enter, arena) }
}

unsafe extern "C" fn enter(arena: usize) -> usize {
    with_current(|thread| thread.arena = arena);
    let [address, argument] = BODIES[arena].each_ref().map(|word| word.load(Relaxed));
    let is_shard = is_in_code_generator(address);
    if is_shard {
        take_permit();
    }
    // SAFETY: `pthread_create` was given this function, for this argument.
    let result = unsafe { core::mem::transmute::<usize, Body>(address)(argument) };
    heap::release_free_pages();
    if is_shard {
        PERMITS.fetch_add(1, Release);
        futex(FUTEX_WAKE, 1);
    }
    result
}

fn is_in_code_generator(address: usize) -> bool {
    let span = glibc::Span::new();
    glibc::for_each_object(&mut |object| {
        let file = object.name().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        if file.starts_with(b"libjulia-codegen.") {
            span.cover(object);
        }
    });
    span.contains(address)
}

fn take_permit() {
    while PERMITS.fetch_update(Acquire, Acquire, |count| count.checked_sub(1)).is_err() {
        futex(FUTEX_WAIT, 0);
    }
}

fn futex(operation: usize, value: usize) {
    // SAFETY: the address is that of a static number.
    unsafe { kernel::call(number::FUTEX, &[PERMITS.as_ptr() as usize, operation, value]) };
}
