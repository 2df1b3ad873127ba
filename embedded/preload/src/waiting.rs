//! Ends a process that waits for the clock to move, which it never will.
//!
//! The compiler reads the clock too, for as long as it likes. Its code is in Julia's own sysimage,
//! which a loop of a package's is not.

use core::arch::naked_asm;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock;
use crate::glibc;

/// So many reads over so many real seconds, with no compiling in between, are taken for a wait.
const MOST_READS: u64 = 20;
const MOST_SECONDS: u64 = 10;

static READS: AtomicU64 = AtomicU64::new(0);
static FIRST_READ: AtomicU64 = AtomicU64::new(0);

/// What Julia code gets when it looks up one of the runtime's clocks.
pub fn stand_in(name: &[u8]) -> Option<usize> {
    match name {
        b"jl_hrtime" | b"ijl_hrtime" => Some(nanoseconds as *const () as usize),
        b"jl_clock_now" => Some(seconds as *const () as usize),
        _ => None,
    }
}

pub fn note_progress() {
    READS.store(0, Relaxed);
}

fn note_read() {
    let reads = READS.fetch_add(1, Relaxed);
    if reads == 0 {
        FIRST_READ.store(clock::real_seconds(), Relaxed);
    }
    if reads > MOST_READS && clock::real_seconds() > FIRST_READ.load(Relaxed) + MOST_SECONDS {
        crate::stop("a package waits for the clock, which stands still in a reproducible build");
    }
}

/// `time()`.
extern "C" fn seconds() -> f64 {
    note_read();
    clock::YEAR_2000 as f64 + clock::uptime() as f64 / 1e9
}

/// `time_ns()`.
#[unsafe(naked)]
extern "C" fn nanoseconds() -> u64 {
    naked_asm!("mov rdi, [rsp]", "jmp {}", sym nanoseconds_for)
}

extern "C" fn nanoseconds_for(caller: usize) -> u64 {
    if is_in_sysimage(caller) {
        note_progress();
    } else {
        note_read();
    }
    clock::uptime()
}

fn is_in_sysimage(address: usize) -> bool {
    static SYSIMAGE: glibc::Span = glibc::Span::new();
    if SYSIMAGE.is_empty() {
        glibc::for_each_object(&mut |object| {
            if object.name().ends_with(b"/sys.so") {
                SYSIMAGE.cover(object);
            }
        });
    }
    SYSIMAGE.contains(address)
}
