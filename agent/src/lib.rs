//! From a user's project to published results, and from those to an install, on one machine or on a
//! farm. `docs/architecture.md` follows one job through these folders.
//!
//! Nothing here prints. Each module uses only those that are listed above it, which
//! `cargo xtask lint` checks.

pub mod project;

mod check;

mod job;

pub mod install;

pub mod pipeline;

pub mod queue;

pub mod cleaning;

pub use jlkiln_image::workspace::shrink_caches;
