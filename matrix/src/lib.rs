//! What to build and what happened: config, lock, versions, plan, orders and their schedule, jobs,
//! records and advisories.
//!
//! Everything here is a pure function of its arguments. Nothing reads a file, a clock or the
//! network.

#[macro_use]
mod textual;

pub mod advisory;
mod compat;
pub mod config;
pub mod cuda;
pub mod digest;
pub mod finding;
pub mod input;
pub mod job;
pub mod lock;
pub mod machine;
pub mod order;
pub mod os;
pub mod placement;
pub mod plan;
pub mod project;
pub mod record;
pub mod reproducible;
pub mod reuse;
pub mod runners;
pub mod schedule;
pub mod spelling;
pub mod text;
pub mod version;

pub use digest::{Blob, Digest};
pub use finding::{Finding, Severity};
pub use record::Status;
