//! Making backtraces name the installed sources.
//!
//! A frame's file comes from the debug information on disk, which has the folders of the build.
//! Stack traces, profiles and the report of a crash all get their frames from one function.

use core::ffi::{CStr, c_char, c_int, c_void};

use jlkiln_layout::structs::Frame;
use jlkiln_layout::trampoline::jump_variable;

use crate::{julia, libc};

type Describe = unsafe extern "C" fn(&mut *mut Frame, usize, c_int, c_int) -> c_int;

#[derive(Clone, Copy)]
struct Renaming {
    old: &'static [u8],
    new: &'static [u8],
}

/// One for the packages, and one for the standard library.
static mut RENAMINGS: [Option<Renaming>; 2] = [None; 2];
static mut ORIGINAL: Option<Describe> = None;

/// From now on, frames name the folder `new` where they would have named `old`.
///
/// # Safety
/// Both must be C strings, and no other thread may be taking a backtrace.
#[cfg_attr(embedded, unsafe(no_mangle))]
pub unsafe extern "C" fn jlkiln_rename_folder(old: *const c_char, new: *const c_char) {
    // SAFETY: the caller's promise. The copies are never freed.
    unsafe {
        let keep = |text| libc::strdup(text).as_ref().map(|copy| CStr::from_ptr(copy).to_bytes());
        let (Some(old), Some(new)) = (keep(old), keep(new)) else { return };
        let is_first = { ORIGINAL }.is_none();
        RENAMINGS[usize::from(!is_first)] = Some(Renaming { old, new });
        if is_first
            && let Some(variable) = jump_variable(julia::jl_getFunctionInfo as *const c_void)
        {
            ORIGINAL = Some(variable.cast::<Describe>().replace(describe));
        }
    }
}

unsafe extern "C" fn describe(
    frames: &mut *mut Frame,
    at: usize,
    skip_c: c_int,
    flat: c_int,
) -> c_int {
    // SAFETY: the arguments are passed on as they came, and the original gives so many frames.
    unsafe {
        let Some(original) = ORIGINAL else { return 0 };
        let count = original(frames, at, skip_c, flat);
        for number in 0..count as usize {
            rename(&mut (*frames.add(number)).file);
        }
        count
    }
}

/// # Safety
/// `file` must be null, or a C string from `malloc`.
unsafe fn rename(file: &mut *mut c_char) {
    if file.is_null() {
        return;
    }
    // SAFETY: the caller's promise. The renamings do not change once Julia has started.
    let (path, renamings) = unsafe { (CStr::from_ptr(*file).to_bytes(), RENAMINGS) };
    for Renaming { old, new } in renamings.into_iter().flatten() {
        let Some(rest) = path.strip_prefix(old) else { continue };
        let renamed = libc::allocate::<u8>(new.len() + rest.len() + 1);
        renamed.iter_mut().zip(new.iter().chain(rest)).for_each(|(place, byte)| *place = *byte);
        // SAFETY: Julia frees the new name, as it would have the old one.
        return unsafe { libc::free(core::mem::replace(file, renamed.as_mut_ptr().cast()).cast()) };
    }
}
