//! What belongs to the program that has loaded the library, and that Julia changes when it starts.

use core::ffi::{CStr, c_char, c_int};

use crate::libc::{self, F_GETFL, F_SETFL, LC_ALL, RLIMIT_NOFILE, SignalAction};

/// SIGHUP, SIGINT, SIGQUIT, SIGTRAP, SIGABRT, SIGUSR1, SIGPIPE, SIGTERM and SIGSYS. Julia keeps
/// those of faults, since its collector stops threads with SIGSEGV.
const SIGNALS: [c_int; 9] = [1, 2, 3, 5, 6, 10, 13, 15, 31];
const STREAMS: [c_int; 3] = [0, 1, 2];
/// Julia sets these for its own OpenBLAS, which has read them once Julia has started. One that the
/// program loads later would read them too.
const VARIABLES: [&CStr; 3] =
    [c"OPENBLAS_MAIN_FREE", c"GOTOBLAS_MAIN_FREE", c"OPENBLAS_DEFAULT_NUM_THREADS"];

pub struct HostState {
    handlers: [SignalAction; SIGNALS.len()],
    /// Julia makes pipes non-blocking, and the program's own writes would then fail when one is full.
    stream_flags: [c_int; STREAMS.len()],
    /// Where the program's own `getopt` has got to.
    next_option: c_int,
    /// A copy of its name, or null.
    locale: *const c_char,
    /// With a higher limit, a program that uses `select` may get a descriptor that it cannot handle.
    most_open_files: [u64; 2],
    has_variable: [bool; VARIABLES.len()],
}

impl HostState {
    pub fn save() -> Self {
        let mut most_open_files = [0; 2];
        // SAFETY: these calls only read, into enough room. A program parses its options and sets its
        // locale and variables on one thread.
        unsafe {
            libc::getrlimit(RLIMIT_NOFILE, &mut most_open_files);
            Self {
                handlers: SIGNALS.map(SignalAction::of),
                stream_flags: STREAMS.map(|stream| libc::fcntl(stream, F_GETFL)),
                next_option: libc::optind,
                locale: libc::strdup(libc::setlocale(LC_ALL, core::ptr::null())),
                most_open_files,
                has_variable: VARIABLES.map(|name| !libc::getenv(name.as_ptr()).is_null()),
            }
        }
    }

    pub fn restore(&self) {
        // SAFETY: each value is one that libc gave.
        unsafe {
            for (signal, handler) in SIGNALS.into_iter().zip(&self.handlers) {
                libc::sigaction(signal, Some(handler), None);
            }
            for (stream, flags) in STREAMS.into_iter().zip(self.stream_flags) {
                if flags >= 0 {
                    libc::fcntl(stream, F_SETFL, flags);
                }
            }
            libc::optind = self.next_option;
            libc::setlocale(LC_ALL, self.locale);
            libc::setrlimit(RLIMIT_NOFILE, &self.most_open_files);
            for (name, was_set) in VARIABLES.into_iter().zip(self.has_variable) {
                if !was_set {
                    libc::unsetenv(name.as_ptr());
                }
            }
        }
    }
}
