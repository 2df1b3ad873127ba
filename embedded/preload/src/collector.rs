//! Julia gives out memory that dead objects have left as it was, and writes an array's spare room
//! into the image. So after each collection, all that is free in the collector's pages is zeroed.

use core::ffi::c_int;
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use jlkiln_layout::structs::{NO_CELL, PAGE_SIZE, PAGES_IN_BLOCK, Page};

use crate::kernel::{self, number};
use crate::lookup::Next;
use crate::padding;

/// The collector maps its pages in blocks of this size, which has room to align them.
pub const BLOCK_SIZE: usize = (PAGES_IN_BLOCK + 1) * PAGE_SIZE;
const MOST_BLOCKS: usize = 2048;
const MOST_PAGES: usize = MOST_BLOCKS * PAGES_IN_BLOCK;
/// Julia asks for such a collection before it writes an image.
const FULL_ON_REQUEST: c_int = 1;
const MADV_DONTNEED: usize = 4;
const MADV_FREE: usize = 8;

type SetCallback = unsafe extern "C" fn(extern "C" fn(c_int), c_int);
// SAFETY: the type is the one in the symbol's header.
static CALL_BEFORE: Next<SetCallback> = unsafe { Next::new(c"ijl_gc_set_cb_pre_gc") };
// SAFETY: the type is the one in the symbol's header.
static CALL_AFTER: Next<SetCallback> = unsafe { Next::new(c"ijl_gc_set_cb_post_gc") };
// SAFETY: the type is the one in the symbol's header.
static ENABLE_FINALIZERS: Next<unsafe extern "C" fn(usize, c_int)> =
    unsafe { Next::new(c"ijl_gc_enable_finalizers") };
// SAFETY: the type is the one in the symbol's header.
static CURRENT_TASK: Next<unsafe extern "C" fn() -> usize> =
    unsafe { Next::new(c"ijl_get_current_task") };
// SAFETY: the type is the one in the symbol's header.
static THREAD_COUNT: Next<&c_int> = unsafe { Next::new(c"jl_n_threads") };
// SAFETY: the type is the one in the symbol's header.
static LIST_EXTERNAL_FUNCTIONS: Next<unsafe extern "C" fn(usize, usize, usize)> =
    unsafe { Next::new(c"jl_get_llvm_external_fns") };

static BLOCK_COUNT: AtomicUsize = AtomicUsize::new(0);
/// The first page of each block, in rising order.
static BLOCKS: [AtomicUsize; MOST_BLOCKS] = [const { AtomicUsize::new(0) }; MOST_BLOCKS];
/// For each page, one of the three values below.
static STATES: [AtomicU8; MOST_PAGES] = [const { AtomicU8::new(UNKNOWN) }; MOST_PAGES];
const UNKNOWN: u8 = 0;
const IN_USE: u8 = 1;
const UNUSED: u8 = 2;

pub fn note_block(address: usize) {
    let index = BLOCK_COUNT.fetch_add(1, Relaxed);
    BLOCKS[index].store(address.next_multiple_of(PAGE_SIZE), Relaxed);
    if index == 0 {
        // SAFETY: the collector is running, so Julia's runtime is there.
        unsafe {
            CALL_BEFORE.get()(before_collection, 1);
            CALL_AFTER.get()(after_collection, 1);
        }
    }
}

fn blocks() -> &'static [AtomicUsize] {
    &BLOCKS[..BLOCK_COUNT.load(Relaxed)]
}

/// Those of the pages in [`blocks`].
fn states() -> &'static [AtomicU8] {
    &STATES[..blocks().len() * PAGES_IN_BLOCK]
}

/// `None` for a page that is all zeros.
///
/// # Safety
/// `start` must be that of a page in one of the blocks.
unsafe fn page_at(start: usize) -> Option<&'static Page> {
    // SAFETY: the page is mapped, and starts with a null pointer or one to its description.
    let page = unsafe { *(start as *const Option<&'static Page>) }?;
    if page.start != start {
        crate::stop("this Julia's collector is not as jlkiln expects");
    }
    Some(page)
}

/// All but those that are all zeros.
fn pages() -> impl Iterator<Item = &'static Page> {
    let starts_in =
        |block: &AtomicUsize| (block.load(Relaxed)..).step_by(PAGE_SIZE).take(PAGES_IN_BLOCK);
    // SAFETY: each is the start of a page in a block.
    blocks().iter().flat_map(starts_in).filter_map(|start| unsafe { page_at(start) })
}

fn state_of(page: &Page) -> &'static AtomicU8 {
    let block = blocks().partition_point(|first| first.load(Relaxed) <= page.start) - 1;
    &states()[block * PAGES_IN_BLOCK + (page.start - blocks()[block].load(Relaxed)) / PAGE_SIZE]
}

/// Gives `page` and those after it the state of the first one that has any, or else `default`.
fn mark_list(page: &'static Page, default: u8) {
    let list = || core::iter::successors(Some(page), |page| page.next).map(state_of);
    let known = list().map(|state| state.load(Relaxed)).find(|state| *state != UNKNOWN);
    for state in list().take_while(|state| state.load(Relaxed) == UNKNOWN) {
        state.store(known.unwrap_or(default), Relaxed);
    }
}

/// # Safety
/// No collection may be under way, so that every cell that is not free holds a whole object.
unsafe fn zero_padding(page: &Page) {
    let size = usize::from(page.cell_size);
    for cell in (page.start + 8..=page.start + PAGE_SIZE - size).step_by(size) {
        // SAFETY: a free cell starts with 0 or with the address of another, which no tag ends
        // like. An object follows its tag.
        unsafe {
            let first_word = *(cell as *const usize);
            if first_word != 0 && first_word % 16 != 8 {
                padding::zero_in_object(cell + 8);
            }
        }
    }
}

/// A cell's first word links it to the next free one.
///
/// # Safety
/// A collection must just have ended.
unsafe fn zero_free_cells(page: &Page) {
    let mut cell = page.start + usize::from(page.first_free);
    while page.first_free != NO_CELL && cell / PAGE_SIZE == page.start / PAGE_SIZE {
        // SAFETY: the cell is on the page's list of free ones.
        let next = unsafe {
            zero_after_first_word(cell, page.cell_size.into());
            *(cell as *const usize)
        };
        if cell == page.start + usize::from(page.last_free) {
            return;
        }
        cell = next;
    }
}

/// # Safety
/// Only the first word of these `size` bytes may be in use.
unsafe fn zero_after_first_word(start: usize, size: usize) {
    // SAFETY: the caller's promise.
    unsafe { (start as *mut u8).add(8).write_bytes(0, size - 8) };
}

/// Finalizers would run before the next callback, and take cells that their pages still list as free.
extern "C" fn before_collection(_: c_int) {
    // SAFETY: a collection runs in a task.
    unsafe { ENABLE_FINALIZERS.get()(CURRENT_TASK.get()(), 0) };
}

extern "C" fn after_collection(reason: c_int) {
    zero_unused_memory(reason);
    // SAFETY: this undoes the call above, and runs the finalizers where Julia would have.
    unsafe { ENABLE_FINALIZERS.get()(CURRENT_TASK.get()(), 1) };
}

fn zero_unused_memory(reason: c_int) {
    // Each thread has its own list of pages in use, and only this one's can be found.
    if *THREAD_COUNT.get() != 1 {
        crate::stop("this package runs Julia code on a second thread");
    }
    states().iter().for_each(|state| state.store(UNKNOWN, Relaxed));
    // SAFETY: a collection runs in a task, which lies in one of the pages.
    let own_page = unsafe { page_at(CURRENT_TASK.get()() / PAGE_SIZE * PAGE_SIZE) };
    let Some(in_use) = own_page else { return };
    mark_list(in_use, IN_USE);

    for page in pages() {
        // SAFETY: the collection has ended, and no object lives in an unused page.
        unsafe {
            mark_list(page, UNUSED);
            if state_of(page).load(Relaxed) != IN_USE {
                zero_after_first_word(page.start, PAGE_SIZE);
                continue;
            }
            zero_free_cells(page);
            if reason == FULL_ON_REQUEST {
                zero_padding(page);
            }
        }
    }
}

/// Julia compiles an image's code after its last collection, and makes constants as it does. It then
/// asks for the length of this list, just before it writes the first object.
#[cfg_attr(embedded, unsafe(no_mangle))]
unsafe extern "C" fn jl_get_llvm_external_fns(code: usize, length: usize, list: usize) {
    // SAFETY: Julia has turned its collector off by now. The arguments are passed on as they came.
    unsafe {
        if crate::is_active() && list == 0 {
            pages().for_each(|page| zero_padding(page));
        }
        LIST_EXTERNAL_FUNCTIONS.get()(code, length, list);
    }
}

/// After `MADV_FREE`, a page keeps what it held for as long as the kernel likes.
#[cfg_attr(embedded, unsafe(no_mangle))]
unsafe extern "C" fn madvise(address: usize, size: usize, advice: c_int) -> c_int {
    let is_lazy = crate::is_active() && advice as usize == MADV_FREE;
    let advice = if is_lazy { MADV_DONTNEED } else { advice as usize };
    // SAFETY: the arguments are passed on, and the caller has given these pages up.
    kernel::as_libc(unsafe { kernel::call(number::MADVISE, &[address, size, advice]) }) as c_int
}
