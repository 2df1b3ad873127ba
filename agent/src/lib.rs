//! Everything that runs Julia: toolchains, resolving, building, scanning and checking, on one machine or on a farm.
//!
//! No child process started here sees a credential or the signing key. Nothing here prints: progress
//! leaves as [`Event`]s.

mod build;
mod check;
mod context;
mod drivers;
mod error;
pub mod farm;
pub mod fetch;
pub mod home;
pub mod jobs;
pub mod launch;
pub mod locking;
pub mod ordering;
pub mod pipeline;
mod pkg;
pub mod prepare;
pub mod probe;
pub mod project;
pub mod queue;
pub mod reproduce;
pub mod sandbox;
pub mod scan;
pub mod staging;
mod stale;
pub mod tally;
pub mod toolchain;
mod transcript;
mod tree;
mod wire;
pub mod worker;

pub use context::{Context, Event};
pub use error::{Error, Result};
pub use jlkiln_supervise::Cancel;
