//! Julia gives out memory that dead objects have left as it was, and writes an array's spare room
//! into the image. So after each collection, all that is free in the collector's pages is zeroed.

use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use crate::kernel::{self, number};
use crate::lookup::Next;
use crate::padding;

const PAGE_SIZE: usize = 1 << 14;
const PAGES_IN_BLOCK: usize = 4096;
/// The collector maps its pages in blocks of this size, which has room to align them.
pub const BLOCK_SIZE: usize = (PAGES_IN_BLOCK + 1) * PAGE_SIZE;
const MOST_BLOCKS: usize = 2048;
const NO_CELL: u16 = u16::MAX;
/// Julia asks for such a collection before it writes an image.
const FULL_ON_REQUEST: c_int = 1;
const MADV_DONTNEED: usize = 4;
const MADV_FREE: usize = 8;

type SetCallback = unsafe extern "C" fn(extern "C" fn(c_int), c_int);
static CALL_BEFORE: Next<SetCallback> = Next::new(c"ijl_gc_set_cb_pre_gc");
static CALL_AFTER: Next<SetCallback> = Next::new(c"ijl_gc_set_cb_post_gc");
static ENABLE_FINALIZERS: Next<unsafe extern "C" fn(usize, c_int)> =
    Next::new(c"ijl_gc_enable_finalizers");
static CURRENT_TASK: Next<unsafe extern "C" fn() -> usize> = Next::new(c"ijl_get_current_task");
static THREAD_COUNT: Next<&c_int> = Next::new(c"jl_n_threads");

static BLOCK_COUNT: AtomicUsize = AtomicUsize::new(0);
/// The first page of each block, in rising order.
static BLOCKS: [AtomicUsize; MOST_BLOCKS] = [const { AtomicUsize::new(0) }; MOST_BLOCKS];
/// For each page, one of the three values below. A plain array would take rustc seconds to check.
static STATES: MaybeUninit<[AtomicU8; MOST_BLOCKS * PAGES_IN_BLOCK]> = MaybeUninit::zeroed();
const UNKNOWN: u8 = 0;
const IN_USE: u8 = 1;
const UNUSED: u8 = 2;

/// `jl_gc_pagemeta_t` of Julia 1.12. A page's first word points to it.
#[repr(C)]
struct Page {
    /// The pages that are in use form one list, and the unused ones form others.
    next: Option<&'static Page>,
    counts: [u16; 5],
    cell_size: u16,
    first_free: u16,
    last_free: u16,
    thread: u16,
    start: usize,
}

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
    // SAFETY: zero is a valid `AtomicU8`.
    let all = unsafe { STATES.assume_init_ref() };
    &all[..blocks().len() * PAGES_IN_BLOCK]
}

impl Page {
    /// `None` for a page that is all zeros. `start` must be that of a page in one of the blocks.
    fn at(start: usize) -> Option<&'static Self> {
        // SAFETY: the page is mapped, and starts with a null pointer or one to its description.
        let page = unsafe { *(start as *const Option<&'static Self>) }?;
        if page.start != start {
            crate::stop("this Julia's collector is not as jlkiln expects");
        }
        Some(page)
    }

    fn state(&self) -> &'static AtomicU8 {
        let block = blocks().partition_point(|first| first.load(Relaxed) <= self.start) - 1;
        &states()[block * PAGES_IN_BLOCK + (self.start - blocks()[block].load(Relaxed)) / PAGE_SIZE]
    }

    /// Gives this page and those after it the state of the first one that has any, or else `default`.
    fn settle_list(&'static self, default: u8) {
        let list = || core::iter::successors(Some(self), |page| page.next).map(Page::state);
        let known = list().map(|state| state.load(Relaxed)).find(|state| *state != UNKNOWN);
        for state in list().take_while(|state| state.load(Relaxed) == UNKNOWN) {
            state.store(known.unwrap_or(default), Relaxed);
        }
    }

    /// After a full collection, every cell that is not free holds a live object.
    fn zero_padding(&self) {
        let size = usize::from(self.cell_size);
        for cell in (self.start + 8..=self.start + PAGE_SIZE - size).step_by(size) {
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
    fn zero_free_cells(&self) {
        let mut cell = self.start + usize::from(self.first_free);
        while self.first_free != NO_CELL && cell / PAGE_SIZE == self.start / PAGE_SIZE {
            // SAFETY: the cell is on the page's list of free ones.
            let next = unsafe {
                zero_after_first_word(cell, self.cell_size.into());
                *(cell as *const usize)
            };
            if cell == self.start + usize::from(self.last_free) {
                return;
            }
            cell = next;
        }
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
    let task = unsafe { CURRENT_TASK.get()() };
    let Some(in_use) = Page::at(task / PAGE_SIZE * PAGE_SIZE) else { return };
    in_use.settle_list(IN_USE);

    let pages_of =
        |block: &AtomicUsize| (block.load(Relaxed)..).step_by(PAGE_SIZE).take(PAGES_IN_BLOCK);
    for page in blocks().iter().flat_map(pages_of).filter_map(Page::at) {
        page.settle_list(UNUSED);
        if page.state().load(Relaxed) == IN_USE {
            page.zero_free_cells();
            if reason == FULL_ON_REQUEST {
                page.zero_padding();
            }
        } else {
            // SAFETY: no object lives there.
            unsafe { zero_after_first_word(page.start, PAGE_SIZE) };
        }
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
