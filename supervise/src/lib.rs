//! Runs a process tree within limits, says how it ended, and ends all of it. It needs no cgroups.
//!
//! This crate knows nothing of jobs or stores, and depends on no C code.

#[cfg(not(any(target_os = "linux", windows)))]
compile_error!("jlkiln runs on Linux and Windows");

#[cfg(target_os = "linux")]
mod hiding;
mod process;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

#[cfg(target_os = "linux")]
pub use hiding::{can_hide_files, hide_files};
pub use process::Process;
#[cfg(windows)]
pub use system::libraries;
pub use watch::run;

#[derive(Clone, Debug)]
pub struct Limits {
    pub time: Duration,
    /// How long the whole tree may use next to no processor time.
    pub idle: Option<Duration>,
    /// Whether output also shows that the tree is not idle.
    pub output_is_progress: bool,
    /// In bytes, for the whole tree.
    pub memory: u64,
    pub processes: usize,
    /// In bytes, for both streams together.
    pub output: u64,
    /// The program whose copies must not keep starting one another.
    pub respawner: Option<&'static str>,
    /// The program that prints a backtrace when it is told to quit.
    pub backtracer: Option<&'static str>,
}

impl Limits {
    /// Limits that only a runaway reaches.
    pub fn generous(time: Duration) -> Self {
        Self {
            time,
            idle: None,
            output_is_progress: true,
            memory: u64::MAX,
            processes: 4096,
            output: 256 << 20,
            respawner: None,
            backtracer: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    /// A signal ended it, and not one of ours. On Windows, this is the code of an exception.
    Crashed(i32),
    /// The system killed it for want of memory.
    KilledForMemory,
    /// Still busy at the time limit.
    TimedOut,
    Idle,
    MemoryLimit,
    Respawning,
    ProcessLimit,
    OutputLimit,
    Cancelled,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub ending: Ending,
    pub elapsed: Duration,
    pub peak_memory: u64,
    /// The processes that had to be ended, drawn as a tree. Empty if all had exited by themselves.
    pub ended: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
}

/// Sees what a tree does while it runs.
pub trait Watcher {
    fn output(&mut self, stream: Stream, bytes: &[u8]);

    /// Gets the living processes and their memory. Returns `true` to be shown them again as soon as
    /// possible.
    fn sample(&mut self, _processes: &[Process], _memory: u64) -> bool {
        false
    }
}

/// Collects both streams.
impl Watcher for (Vec<u8>, Vec<u8>) {
    fn output(&mut self, stream: Stream, bytes: &[u8]) {
        if stream == Stream::Out { &mut self.0 } else { &mut self.1 }.extend_from_slice(bytes);
    }
}

/// Asks every tree that runs under it to end. A signal handler may set the flag inside.
#[derive(Clone, Debug, Default)]
pub struct Cancel(pub Arc<AtomicBool>);

impl Cancel {
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
