//! Making the block's symbols those of the running Julia.

use core::ffi::{c_char, c_void};
use core::mem::MaybeUninit;
use core::ptr::{null, null_mut};

use jlkiln_layout::heap::{Header, ROOT_SYMBOL};
use jlkiln_layout::structs::{Symbol, TASK_SIZE_BOUND};

/// Returns this thread's variable that points into its current task.
type TaskVariable = unsafe extern "C" fn() -> *mut *const u8;

unsafe extern "C" {
    fn ijl_symbol(name: *const c_char) -> *mut Symbol;
    fn jl_pgcstack_getkey(getter: &mut *const c_void, variable: *mut TaskVariable);
}

/// Julia makes its first symbol the root of its table. The block's symbols are hung below that.
///
/// # Safety
/// `block` must be placed, and Julia must not have started.
pub unsafe fn adopt(block: *mut u8, header: &Header) {
    let symbol_at =
        |offset| if offset == 0 { null_mut() } else { block.wrapping_add(offset).cast() };
    // SAFETY: Julia has not started, so nothing else reads its table.
    unsafe { (*make_root()).children = header.symbols.map(symbol_at) };
}

/// To make a symbol, Julia 1.13 reads a field of the current task, which it then does not use. There
/// is no task yet, so zeros stand in for one.
unsafe fn make_root() -> *mut Symbol {
    static ZEROS: [usize; 2 * TASK_WORDS] = [0; _];
    const TASK_WORDS: usize = TASK_SIZE_BOUND / size_of::<usize>();
    let mut task_variable = MaybeUninit::uninit();
    // SAFETY: Julia fills in the function. Its variable is null again before Julia starts.
    unsafe {
        jl_pgcstack_getkey(&mut null(), task_variable.as_mut_ptr());
        let current_task = task_variable.assume_init()();
        *current_task = ZEROS.as_ptr().add(TASK_WORDS).cast();
        let root = ijl_symbol(ROOT_SYMBOL.as_ptr());
        *current_task = null();
        root
    }
}
