//! `malloc` and its kin, at addresses that depend on nothing but what each thread has asked for.

mod arena;
mod classes;
mod free_set;

use core::arch::naked_asm;
use core::cell::UnsafeCell;
use core::ffi::c_int;

use self::arena::Arena;
use self::classes::{class_of, size_of_class};
use crate::kernel::PAGE;
use crate::lookup::Next;
use crate::{glibc, threads};

pub const ARENAS: usize = 128;
const START: usize = 1 << 44;
const ENOMEM: c_int = 12;

// SAFETY: the type is the one in the symbol's header.
pub static LIBC_USABLE_SIZE: Next<unsafe extern "C" fn(usize) -> usize> =
    unsafe { Next::new(c"malloc_usable_size") };

unsafe extern "C" {
    safe fn __libc_malloc(size: usize) -> usize;
    safe fn __libc_calloc(count: usize, size: usize) -> usize;
    safe fn __libc_memalign(alignment: usize, size: usize) -> usize;
    fn __libc_realloc(block: usize, size: usize) -> usize;
    fn __libc_free(block: usize);
}

struct Arenas([UnsafeCell<Arena>; ARENAS]);

// SAFETY: each thread uses only its own.
unsafe impl Sync for Arenas {}

static ALL: Arenas = Arenas([const { UnsafeCell::new(Arena::UNUSED) }; ARENAS]);

/// # Safety
/// `number` must be that of this thread's arena, and `change` must not call back here.
unsafe fn with_arena<T>(number: usize, change: impl FnOnce(&mut Arena) -> T) -> T {
    // SAFETY: the caller's promise.
    let arena = unsafe { &mut *ALL.0[number].get() };
    arena.start = START + number * arena::SIZE;
    change(arena)
}

/// The number of the arena that holds `block`, unless it is in glibc's heap.
fn arena_of(block: usize) -> Option<usize> {
    Some(block.wrapping_sub(START) / arena::SIZE).filter(|number| *number < ARENAS)
}

/// What glibc allocates for itself differs between its versions, so that stays in its own heap.
fn arena_for(caller: usize) -> Option<usize> {
    threads::arena().filter(|_| !glibc::contains(caller))
}

/// # Safety
/// `arena` must be the number of this thread's.
unsafe fn allocate(arena: usize, size: usize) -> usize {
    if size > classes::MAX_SIZE {
        return 0;
    }
    // SAFETY: the caller's promise.
    let block = unsafe { with_arena(arena, |arena| arena.allocate(class_of(size))) };
    if block.is_none() && size < PAGE {
        crate::stop("this system does not give it memory at fixed addresses");
    }
    block.unwrap_or(0)
}

/// For a thread that is about to end.
pub fn release_free_pages() {
    if let Some(number) = threads::arena() {
        // SAFETY: the arena is this thread's.
        unsafe { with_arena(number, Arena::release_free_pages) };
    }
}

/// Defines `$name` as `$inner`, with the caller's address as one more argument in `$register`.
macro_rules! with_caller {
    ($name:ident, $inner:ident, $register:literal) => {
        #[unsafe(naked)]
        #[cfg_attr(embedded, unsafe(no_mangle))]
        pub unsafe extern "C" fn $name() {
            naked_asm!(concat!("mov ", $register, ", [rsp]"), "jmp {}", sym $inner)
        }
    };
}

with_caller!(malloc, malloc_for, "rsi");
with_caller!(calloc, calloc_for, "rdx");
with_caller!(realloc, realloc_for, "rdx");

extern "C" fn malloc_for(size: usize, caller: usize) -> usize {
    match arena_for(caller) {
        // SAFETY: the arena is this thread's.
        Some(arena) => unsafe { allocate(arena, size) },
        None => __libc_malloc(size),
    }
}

extern "C" fn calloc_for(count: usize, size: usize, caller: usize) -> usize {
    match arena_for(caller) {
        // SAFETY: the arena is this thread's.
        Some(arena) => unsafe { allocate(arena, count.saturating_mul(size)) },
        None => __libc_calloc(count, size),
    }
}

unsafe extern "C" fn realloc_for(old: usize, size: usize, caller: usize) -> usize {
    if old == 0 {
        return malloc_for(size, caller);
    }
    // SAFETY: `old` is a block that is in use, and no more is copied than both blocks hold.
    unsafe {
        if arena_of(old).is_none() {
            return __libc_realloc(old, size);
        }
        if arena::class_at(old) == class_of(size) {
            return old;
        }
        let new = malloc_for(size, caller);
        if new != 0 {
            let kept = size.min(malloc_usable_size(old));
            (new as *mut u8).copy_from_nonoverlapping(old as *const u8, kept);
            free(old);
        }
        new
    }
}

#[cfg_attr(embedded, unsafe(no_mangle))]
pub unsafe extern "C" fn free(block: usize) {
    // SAFETY: `block` is null or was allocated, and the caller is done with it.
    unsafe {
        let Some(owner) = arena_of(block) else { return __libc_free(block) };
        let class = arena::class_at(block);
        arena::discard(block, class);
        // Another thread's block is not used again: when it came back would be a matter of timing.
        if owner == threads::with_current(|thread| thread.arena) {
            with_arena(owner, |arena| arena.take_back(block, class));
        }
    }
}

#[cfg_attr(embedded, unsafe(no_mangle))]
pub unsafe extern "C" fn malloc_usable_size(block: usize) -> usize {
    // SAFETY: `block` is null or is in use.
    unsafe {
        match arena_of(block) {
            Some(_) => size_of_class(arena::class_at(block)),
            None => LIBC_USABLE_SIZE.get()(block),
        }
    }
}

#[cfg_attr(embedded, unsafe(no_mangle))]
pub extern "C" fn aligned_alloc(alignment: usize, size: usize) -> usize {
    let rounded = size.max(1).checked_next_multiple_of(alignment);
    match (threads::arena(), rounded) {
        // SAFETY: the arena is this thread's.
        (Some(arena), Some(size)) if alignment <= PAGE => unsafe { allocate(arena, size) },
        _ => __libc_memalign(alignment, size),
    }
}

#[cfg_attr(embedded, unsafe(no_mangle))]
pub extern "C" fn posix_memalign(block: &mut usize, alignment: usize, size: usize) -> c_int {
    *block = aligned_alloc(alignment, size);
    if *block == 0 { ENOMEM } else { 0 }
}
