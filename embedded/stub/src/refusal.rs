//! Each way in which an image refuses to start, in one line.

use core::ffi::CStr;

use crate::julia;
use crate::libc::{_exit, STDERR, dprintf};

/// `format` may have a `%s` for each of `words`.
fn refuse(format: &CStr, words: [&CStr; 2]) -> ! {
    // SAFETY: each format in this file asks for two strings at most.
    unsafe { dprintf(STDERR, format.as_ptr(), words[0].as_ptr(), words[1].as_ptr()) };
    _exit(1)
}

pub fn unknown_julia() -> ! {
    let format =
        c"ERROR: this image cannot run on this build of Julia %s. Start it with `jlkiln exec`.\n";
    refuse(format, [julia::version(), c""])
}

pub fn other_version(built_for: &CStr) -> ! {
    let format = c"ERROR: this image was built for Julia %s and cannot run on Julia %s. Start it with `jlkiln exec`.\n";
    refuse(format, [built_for, julia::version()])
}

/// `fault` completes "which ...".
pub fn wrong_donor(path: &CStr, fault: &CStr, is_julias_own: bool) -> ! {
    let format = if is_julias_own {
        c"ERROR: this image borrows machine code from %s, which %s. \
          Run it with an unchanged copy of the Julia that built it.\n"
    } else {
        c"ERROR: this image borrows machine code from %s, which %s. \
          Fetch or unpack the download again, and keep its files together.\n"
    };
    refuse(format, [path, fault])
}

pub fn unsupported_processor(path: &CStr) -> ! {
    let format = c"ERROR: %s has no machine code for this processor. The image needs a lower `cpu_target`.\n";
    refuse(format, [path, c""])
}

pub fn out_of_memory() -> ! {
    refuse(c"ERROR: there is not enough memory to start this image.\n", [c"", c""])
}
