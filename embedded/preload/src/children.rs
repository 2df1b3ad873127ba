//! A package may run a program while it precompiles, as CUDA.jl runs `ptxas`. Its output and its end
//! would reach Julia in pieces and in an order that the scheduler chooses, and each piece makes objects.
//!
//! So Julia looks for events only once no child is at work. Each has then ended, or waits for something.

use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::clock::{self, MILLISECOND};
use crate::kernel::{self, OPEN_TO_READ, number};

/// A child may work until the package stops it, so the wait has an end.
const MOST_SECONDS: u64 = 60;
/// A process at work may sleep for a moment, or hand its work to another. So a child counts as waiting
/// only after so many looks in a row, which are a millisecond apart.
const CALM_LOOKS: u32 = 25;
const OWN_CHILDREN: &[&[u8]] = &[b"/proc/thread-self/children"];
const ANY_CHILD: usize = 0;
/// `WEXITED`, `WNOHANG` and `WNOWAIT`.
const ONLY_LOOK: usize = 0x0100_0005;

/// The children that are at work have been waited for in vain.
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);
/// The last call has left a child waiting. One that stays so must not slow each look for events.
static IS_ONE_WAITING: AtomicBool = AtomicBool::new(false);

pub fn wait_while_at_work() {
    let deadline = clock::real_seconds() + MOST_SECONDS;
    let mut calm_looks_left = if IS_ONE_WAITING.load(Relaxed) { 1 } else { CALM_LOOKS };
    while has_children() && !all_have_ended() {
        if !any_is_at_work(OWN_CHILDREN) {
            calm_looks_left -= 1;
        } else if HAS_GIVEN_UP.load(Relaxed) || clock::real_seconds() > deadline {
            return HAS_GIVEN_UP.store(true, Relaxed);
        } else {
            calm_looks_left = CALM_LOOKS;
        }
        if calm_looks_left == 0 {
            break;
        }
        // SAFETY: the two numbers are a `timespec`.
        unsafe { kernel::call(number::NANOSLEEP, &[[0, MILLISECOND].as_ptr() as usize]) };
    }
    HAS_GIVEN_UP.store(false, Relaxed);
    IS_ONE_WAITING.store(calm_looks_left == 0, Relaxed);
    // A child shows as ended just before its signal is sent. This call returns only after that.
    has_children();
}

fn has_children() -> bool {
    // SAFETY: the kernel takes a null pointer for no report.
    unsafe { kernel::call(number::WAITID, &[ANY_CHILD, 0, 0, ONLY_LOOK]) >= 0 }
}

fn all_have_ended() -> bool {
    let mut buffer = [0; 512];
    let mut states = processes_in(OWN_CHILDREN, &mut buffer).map(state_of).peekable();
    states.peek().is_some() && states.all(|state| state == Some(b'Z'))
}

/// Whether a process in the file `list`, or one of its descendants, runs or waits for a disk.
fn any_is_at_work(list: &[&[u8]]) -> bool {
    processes_in(list, &mut [0; 512]).any(|process| {
        matches!(state_of(process), Some(b'R' | b'D'))
            || any_is_at_work(&[b"/proc/", process, b"/task/", process, b"/children"])
    })
}

fn processes_in<'a>(list: &[&[u8]], buffer: &'a mut [u8]) -> impl Iterator<Item = &'a [u8]> {
    read_start(list, buffer).split(|byte| *byte == b' ').filter(|process| !process.is_empty())
}

/// The letter that `ps` would show.
fn state_of(process: &[u8]) -> Option<u8> {
    let mut buffer = [0; 64];
    let status = read_start(&[b"/proc/", process, b"/stat"], &mut buffer);
    // It follows the program's name, which is in brackets, and a space.
    status.rsplit(|byte| *byte == b')').next()?.get(1).copied()
}

/// What fits in `buffer` of the file whose path has these `parts`. It is nothing if there is no such file.
fn read_start<'a>(parts: &[&[u8]], buffer: &'a mut [u8]) -> &'a [u8] {
    let mut path = [0; 64];
    for (place, byte) in path.iter_mut().zip(parts.iter().copied().flatten()) {
        *place = *byte;
    }
    let Ok(path) = CStr::from_bytes_until_nul(&path) else { return &[] };
    kernel::with_file(path, OPEN_TO_READ, |file| kernel::read(file, buffer)).unwrap_or_default()
}
