//! libc's clocks. The uptime, which Julia's runtime writes into caches, stands still. Only a timeout
//! that runs out moves it, so that `sleep` ends. The time of day comes from [`crate::date`].

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::kernel::{self, number};
use crate::lookup::Next;

const SECOND: u64 = 1_000_000_000;
pub const MILLISECOND: u64 = 1_000_000;
const CLOCK_REALTIME: c_int = 0;
const CLOCK_MONOTONIC: c_int = 1;
const CLOCK_REALTIME_COARSE: c_int = 5;

/// In nanoseconds. Julia takes a time of 0 for none.
static UPTIME: AtomicU64 = AtomicU64::new(SECOND);

// SAFETY: the type is the one in the symbol's header.
static LIBC_CLOCK: Next<unsafe extern "C" fn(c_int, &mut Time) -> c_int> =
    unsafe { Next::new(c"clock_gettime") };

/// A `timespec`, or a `timeval`.
#[derive(Default)]
#[repr(C)]
pub struct Time {
    seconds: u64,
    fraction: u64,
}

pub fn uptime() -> u64 {
    UPTIME.load(Relaxed)
}

pub fn note_timeout(milliseconds: u64) {
    UPTIME.fetch_add(milliseconds * MILLISECOND, Relaxed);
}

fn real_time(clock: c_int) -> Time {
    let mut time = Time::default();
    // SAFETY: `time` is a `timespec`.
    unsafe { kernel::call(number::CLOCK_GETTIME, &[clock as usize, &raw mut time as usize]) };
    time
}

/// The seconds that have really passed since some moment.
pub fn real_seconds() -> u64 {
    real_time(CLOCK_MONOTONIC).seconds
}

/// The nanoseconds that have really passed since 1970.
pub fn real_date() -> u64 {
    let time = real_time(CLOCK_REALTIME);
    time.seconds * SECOND + time.fraction
}

#[cfg_attr(embedded, unsafe(no_mangle))]
pub extern "C" fn clock_gettime(clock: c_int, time: &mut Time) -> c_int {
    if !crate::is_active() {
        // SAFETY: the arguments are passed on as they came.
        return unsafe { LIBC_CLOCK.get()(clock, time) };
    }
    let is_date = matches!(clock, CLOCK_REALTIME | CLOCK_REALTIME_COARSE);
    let nanoseconds = if is_date { crate::date::read() } else { uptime() };
    time.seconds = nanoseconds / SECOND;
    time.fraction = nanoseconds % SECOND;
    0
}

fn date() -> Time {
    let mut time = Time::default();
    clock_gettime(CLOCK_REALTIME, &mut time);
    time
}

#[cfg_attr(embedded, unsafe(no_mangle))]
pub extern "C" fn gettimeofday(time: Option<&mut Time>, _zone: *mut c_void) -> c_int {
    if let Some(time) = time {
        *time = date();
        time.fraction /= 1000;
    }
    0
}

#[cfg_attr(embedded, unsafe(no_mangle))]
pub extern "C" fn time(copy: Option<&mut u64>) -> u64 {
    let seconds = date().seconds;
    if let Some(copy) = copy {
        *copy = seconds;
    }
    seconds
}
