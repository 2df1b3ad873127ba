//! Julia comes with two caches of each standard library, and first tries the one that was used
//! last. So here all caches are equally old.

use core::ffi::{CStr, c_char};

use crate::kernel::{self, number};

/// Where `struct statx` has its time of modification, and the size of that.
const MODIFIED: usize = 112;
const TIME_SIZE: usize = 16;

/// # Safety
/// The arguments must be those of `statx`.
pub unsafe fn statx(arguments: [usize; 6]) -> isize {
    let [_, path, _, _, status, _] = arguments;
    // SAFETY: the caller's promise. The kernel has accepted the pointers before they are used.
    unsafe {
        let result = kernel::call(number::STATX, &arguments);
        let is_known = crate::is_active() && result == 0 && path != 0;
        if is_known && CStr::from_ptr(path as *const c_char).to_bytes().ends_with(b".ji") {
            (status as *mut u8).add(MODIFIED).write_bytes(0, TIME_SIZE);
        }
        result
    }
}
