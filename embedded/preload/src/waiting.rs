//! Gives Julia code its clocks, and ends a process that waits for one that will not move.
//!
//! The compiler times itself all along, and writes those times into the cache. So it gets the
//! uptime, which stands still, and only packages get the date.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::lookup::Next;
use crate::{clock, conditions, date, process, threads};

/// So many tries over so many real seconds, with no progress in between, are taken for a wait.
const MOST_TRIES: u64 = 20;
const MOST_SECONDS: u64 = 10;
const POLLS_FOR_EACH_TRY: u64 = 10_000;

// SAFETY: the type is the one in the symbol's header.
static CURRENT_WORLD: Next<unsafe extern "C" fn() -> usize> =
    unsafe { Next::new(c"ijl_get_tls_world_age") };
// SAFETY: the type is the one in the symbol's header.
static COMPILERS_WORLD: Next<&usize> = unsafe { Next::new(c"jl_typeinf_world") };

static TRIES: AtomicU64 = AtomicU64::new(0);
static FIRST_TRY: AtomicU64 = AtomicU64::new(0);

/// What Julia code gets when it looks up one of the runtime's clocks.
pub fn stand_in(name: &[u8]) -> Option<usize> {
    match name {
        b"jl_hrtime" | b"ijl_hrtime" => Some(nanoseconds as *const () as usize),
        b"jl_clock_now" => Some(seconds as *const () as usize),
        _ => None,
    }
}

pub fn note_progress() {
    TRIES.store(0, Relaxed);
}

/// For each look at a clock that has not moved.
fn note_try() {
    let tries = TRIES.fetch_add(1, Relaxed);
    if tries == 0 {
        FIRST_TRY.store(clock::real_seconds(), Relaxed);
    }
    let is_long =
        tries > MOST_TRIES && clock::real_seconds() > FIRST_TRY.load(Relaxed) + MOST_SECONDS;
    // A GPU compiler times itself too, and may spend longer than that on one kernel.
    if is_long && process::writes_heap() {
        crate::stop("a package waits for the clock, which stands still in a reproducible build");
    }
}

/// A task that only yields until a timer fires never lets the uptime move. Other code yields too,
/// but far less often.
pub fn note_poll() {
    static POLLS: AtomicU64 = AtomicU64::new(0);
    if POLLS.fetch_add(1, Relaxed).is_multiple_of(POLLS_FOR_EACH_TRY) {
        note_try();
    }
}

fn read_date() -> u64 {
    if !conditions::is_recording() {
        note_try();
    }
    date::read()
}

/// `time()`.
extern "C" fn seconds() -> f64 {
    read_date() as f64 / 1e9
}

/// `time_ns()`.
extern "C" fn nanoseconds() -> u64 {
    // SAFETY: Julia code is running on this thread.
    let is_compiler =
        !threads::is_main() || unsafe { CURRENT_WORLD.get()() } == *COMPILERS_WORLD.get();
    if !is_compiler {
        return read_date();
    }
    note_progress();
    clock::uptime()
}
