//! What to build and what happened: config, lock, versions, plan, orders and their schedule, jobs,
//! records and advisories.
//!
//! Everything here is a pure function of its arguments. Nothing reads a file, a clock or the
//! network. Each module uses only those that are listed above it, which `cargo xtask lint` checks.

#[macro_use]
pub mod text;

pub mod digest;

pub mod finding;

pub mod version;

pub mod series;

pub mod system;

pub mod config;

pub mod plan;

pub mod pkg;

pub mod advisory;

pub mod record;

pub mod order;

pub use digest::{Blob, Digest};
pub use finding::{Finding, Severity};
pub use record::Status;
