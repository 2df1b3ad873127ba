//! Stand-ins for the driver's functions that launch, and for the one that hands out the others.

use core::ffi::{CStr, c_char};
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering};

use crate::counts;

/// Each also has a form that ends in `_ptsz`, for the stream of the calling thread.
const LAUNCHERS: [&[u8]; 8] = [
    b"cuLaunch",
    b"cuLaunchGrid",
    b"cuLaunchGridAsync",
    b"cuLaunchKernel",
    b"cuLaunchKernelEx",
    b"cuLaunchCooperativeKernel",
    b"cuLaunchCooperativeKernelMultiDevice",
    b"cuGraphLaunch",
];
const FINDERS: [&[u8]; 2] = [b"cuGetProcAddress", b"cuGetProcAddress_v2"];
const SUCCESS: i32 = 0;

type Word = usize;
/// No launcher has more arguments, and all of them are integers or pointers. To pass on more than a
/// function takes does no harm.
type Launcher =
    unsafe extern "C" fn(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word) -> i32;
type Finder = unsafe extern "C" fn(*const c_char, *mut usize, Word, Word, Word) -> i32;

/// A wrapper is a plain function, so each of the driver's functions needs one of its own. The
/// wrapper with the number `N` calls the address at `N` here.
static ORIGINALS: [AtomicUsize; 32] = [const { AtomicUsize::new(0) }; 32];

macro_rules! numbered {
    ($wrapper:ident) => {
        numbered!($wrapper: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
    };
    ($wrapper:ident: $($number:literal)+) => { [$($wrapper::<$number>),+] };
}

static LAUNCH_WRAPPERS: [Launcher; 32] = numbered!(launch);
static FIND_WRAPPERS: [Finder; 32] = numbered!(find);

/// The address to call for the driver's function `name`, which lies at `original`.
pub fn wrap(name: &[u8], original: usize) -> usize {
    let wrapper = if LAUNCHERS.contains(&name.strip_suffix(b"_ptsz").unwrap_or(name)) {
        number_of(original).map(|number| LAUNCH_WRAPPERS[number] as usize)
    } else if FINDERS.contains(&name) {
        number_of(original).map(|number| FIND_WRAPPERS[number] as usize)
    } else {
        None
    };
    wrapper.unwrap_or(original)
}

/// The place of `original` in [`ORIGINALS`]. It takes the first free one if it has none.
fn number_of(original: usize) -> Option<usize> {
    let is_its = |place: &AtomicUsize| {
        let taken = place.compare_exchange(0, original, Ordering::AcqRel, Ordering::Acquire);
        taken.is_ok() || taken == Err(original)
    };
    ORIGINALS.iter().position(is_its).filter(|_| original != 0)
}

unsafe extern "C" fn launch<const N: usize>(
    a: Word,
    b: Word,
    c: Word,
    d: Word,
    e: Word,
    f: Word,
    g: Word,
    h: Word,
    i: Word,
    j: Word,
    k: Word,
) -> i32 {
    // SAFETY: this wrapper was handed out in the place of that function.
    let status = unsafe {
        let original = transmute::<usize, Launcher>(ORIGINALS[N].load(Ordering::Acquire));
        original(a, b, c, d, e, f, g, h, i, j, k)
    };
    if status == SUCCESS {
        counts::add_launch();
    }
    status
}

/// CUDA's runtime, and so cuBLAS and the rest, get the driver's functions this way.
unsafe extern "C" fn find<const N: usize>(
    name: *const c_char,
    address: *mut usize,
    version: Word,
    flags: Word,
    outcome: Word,
) -> i32 {
    // SAFETY: as in `launch`. A call that succeeds has read `name` and written `address`.
    unsafe {
        let original = transmute::<usize, Finder>(ORIGINALS[N].load(Ordering::Acquire));
        let status = original(name, address, version, flags, outcome);
        if status == SUCCESS {
            *address = wrap(CStr::from_ptr(name).to_bytes(), *address);
        }
        status
    }
}
