//! Running Julia on this machine: its sandboxes, its processes and its toolchains.
//!
//! No child process started here sees a credential or the signing key. Nothing here prints:
//! progress leaves as [`Event`]s, and detail through `tracing`. Each module uses only those that
//! are listed above it, which `cargo xtask lint` checks.

mod error;

pub mod inspect;

pub mod elf;

pub mod host;

mod context;

pub mod retry;

pub mod process;

pub mod toolchain;

pub mod pkg;

pub mod launch;

pub mod job;

pub use context::{Context, DEFAULT_PATIENCE, Event};
pub use error::{Error, ErrorKind, Result};
pub use jlkiln_supervise::Cancel;
