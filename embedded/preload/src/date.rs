//! The clock that packages read. It is the real one, by way of readings that a rebuild can replay.
//!
//! Between two readings it follows [`clock::uptime`], and moves by a nanosecond with each read. A
//! process that records takes a new reading whenever that has drifted too far from the real time.

use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::{clock, conditions, threads, waiting};

const MOST_READINGS: usize = 4096;
/// The drift that is allowed doubles after so many readings, which keeps their number small.
const READINGS_FOR_EACH_DOUBLING: usize = 128;

/// The number of a read, and the time that it gives.
static READINGS: [[AtomicU64; 2]; MOST_READINGS] =
    [const { [const { AtomicU64::new(0) }; 2] }; MOST_READINGS];
static READING_COUNT: AtomicUsize = AtomicUsize::new(0);
static READINGS_USED: AtomicUsize = AtomicUsize::new(0);
static READS: AtomicU64 = AtomicU64::new(0);
/// The date, less the uptime.
static OFFSET: AtomicU64 = AtomicU64::new(0);

pub fn add_reading(read: u64, time: u64) {
    let count = READING_COUNT.load(Relaxed);
    if let Some(reading) = READINGS.get(count) {
        reading[0].store(read, Relaxed);
        reading[1].store(time, Relaxed);
        READING_COUNT.store(count + 1, Relaxed);
    }
}

fn current() -> u64 {
    OFFSET.load(Relaxed).wrapping_add(clock::uptime())
}

/// Nanoseconds since 1970. Only the main thread moves it, since only its reads come in one order.
pub fn read() -> u64 {
    if !threads::is_main() {
        return current();
    }
    let read = READS.fetch_add(1, Relaxed);
    OFFSET.fetch_add(1, Relaxed);
    if conditions::is_recording() {
        record_if_behind(read);
    }
    let unused = &READINGS[READINGS_USED.load(Relaxed)..READING_COUNT.load(Relaxed)];
    if let Some([number, time]) = unused.first()
        && number.load(Relaxed) == read
    {
        READINGS_USED.fetch_add(1, Relaxed);
        OFFSET.store(time.load(Relaxed).wrapping_sub(clock::uptime()), Relaxed);
        waiting::note_progress();
    }
    current()
}

fn record_if_behind(read: u64) {
    let doublings = READING_COUNT.load(Relaxed) / READINGS_FOR_EACH_DOUBLING;
    let real = clock::real_date();
    if real > current() + (clock::MILLISECOND << doublings) {
        conditions::record(format_args!("clock {read} {real}"));
        add_reading(read, real);
    }
}
