//! Getting an image from its publisher to its user: archives, signatures, stores, the index, the
//! site and installs.
//!
//! Nothing here runs Julia or any other program, so this is the only crate that signs. Each module
//! uses only those that are listed above it, which `cargo xtask lint` checks. The exception is
//! `format`, which knows the stored form of every type.

pub mod format;

mod error;

pub mod files;

pub mod archive;

pub mod store;

pub mod signing;

pub mod index;

pub mod site;

pub mod client;

pub mod publish;

pub use error::{Error, Refusal, Result};
