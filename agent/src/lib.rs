//! Everything that runs Julia: toolchains, resolving, building, scanning and checking, on one
//! machine or on a farm. `docs/architecture.md` follows one job through these folders.
//!
//! No child process started here sees a credential or the signing key. Nothing here prints:
//! progress leaves as [`Event`]s, and detail through `tracing`.
//!
//! Each module uses only those that are listed below it, which `cargo xtask lint` checks.

mod compat;

pub mod queue;

pub mod pipeline;

pub mod install;

mod job;

pub mod project;

pub mod julia;

mod retry;

mod context;

pub mod host;

pub mod inspect;

mod error;

#[doc(hidden)]
pub use compat::top::*;
pub use context::{Context, DEFAULT_PATIENCE, Event};
pub use error::{Error, ErrorKind, Result};
pub use jlkiln_supervise::Cancel;
