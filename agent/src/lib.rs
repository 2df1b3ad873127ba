//! Everything that runs Julia: toolchains, resolving, building, scanning and checking.
//!
//! No child process started here sees a credential or the signing key. Nothing here prints: progress
//! leaves as [`Event`]s.

mod build;
mod check;
mod context;
mod drivers;
mod error;
pub mod fetch;
pub mod home;
pub mod jobs;
pub mod launch;
pub mod locking;
pub mod pipeline;
mod pkg;
pub mod prepare;
pub mod probe;
pub mod project;
pub mod reproduce;
pub mod sandbox;
pub mod scan;
mod stale;
pub mod toolchain;
mod transcript;
mod tree;

pub use context::{Context, Event};
pub use error::{Error, Result};
