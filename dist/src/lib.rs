//! Getting an image from its publisher to its user: archives, signatures, stores, the index, the
//! site and installs.
//!
//! Nothing here runs Julia or any other program, so this is the only crate that may hold a signing
//! key.

pub mod archive;
mod batch;
pub mod choose;
pub mod client;
mod compat;
pub mod dsse;
mod error;
pub mod files;
mod garbage;
pub mod github;
pub mod index;
pub mod install;
pub mod keys;
mod matrices;
mod merge;
pub mod network;
pub mod pin;
pub mod provenance;
pub mod publish;
pub mod seal;
mod seen;
pub mod site;
pub mod store;
pub mod table;
pub mod upkeep;

pub use error::{Error, Refusal, Result, parse_versioned};
