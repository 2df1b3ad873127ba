//! Keys, and what is signed with them.

pub mod dsse;
pub mod keys;
pub mod provenance;
pub mod seal;
