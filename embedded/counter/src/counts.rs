//! The file that all of a check's processes count in. It is mapped, so a crash loses nothing.

use core::ffi::{c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

const O_RDWR: c_int = 2;
const PROT_READ_WRITE: c_int = 3;
const MAP_SHARED: c_int = 1;
const MAP_FAILED: usize = usize::MAX;

#[link(name = "c")]
unsafe extern "C" {
    fn getenv(name: *const c_char) -> *const c_char;
    #[link_name = "open"]
    fn open_file(path: *const c_char, flags: c_int, ...) -> c_int;
    fn mmap(
        at: *mut c_void,
        size: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut c_void;
    fn close(file: c_int) -> c_int;
}

/// The file's content. `agent/src/check/observe/launches.rs` makes it, and reads it.
#[repr(C)]
struct Counts {
    /// The processes that were watched. With none, no launch could have been seen.
    processes: AtomicU64,
    launches: AtomicU64,
}

static COUNTS: AtomicPtr<Counts> = AtomicPtr::new(null_mut());

pub fn open() {
    // SAFETY: each call gets what the one before returned, once that is known to be valid.
    unsafe {
        let path = getenv(c"JLKILN_COUNTS".as_ptr());
        if path.is_null() {
            return;
        }
        let file = open_file(path, O_RDWR);
        let mapped = mmap(null_mut(), size_of::<Counts>(), PROT_READ_WRITE, MAP_SHARED, file, 0);
        close(file);
        if mapped.addr() != MAP_FAILED {
            COUNTS.store(mapped.cast(), Ordering::Release);
        }
    }
    if let Some(counts) = counts() {
        counts.processes.fetch_add(1, Ordering::Relaxed);
    }
}

pub fn add_launch() {
    if let Some(counts) = counts() {
        counts.launches.fetch_add(1, Ordering::Relaxed);
    }
}

fn counts() -> Option<&'static Counts> {
    // SAFETY: it is null, or a mapping that is never removed.
    unsafe { COUNTS.load(Ordering::Acquire).as_ref() }
}
