//! Getting an image from its publisher to its user: archives, signatures, stores, the index, the
//! site and installs.
//!
//! Nothing here runs Julia or any other program, so this is the only crate that signs.

pub mod archive;
mod batch;
pub mod choose;
pub mod client;
pub mod dsse;
mod error;
pub mod files;
pub mod format;
pub mod garbage;
pub mod github;
pub mod index;
pub mod install;
pub mod keys;
mod matrices;
mod merge;
pub mod network;
mod objects;
pub mod pin;
pub mod provenance;
pub mod publish;
mod releases;
pub mod revoke;
pub mod seal;
mod seen;
pub mod site;
pub mod store;
pub mod table;
pub mod upkeep;

pub use error::{Error, Refusal, Result};
