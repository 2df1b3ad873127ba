//! Log text in, cause out. The causes and their signatures are data, in `rules/`.
//!
//! Nothing here reads a file or a stream: the caller feeds bytes to a [`Diagnoser`].

mod blame;
mod clean;
mod diagnoser;
mod rules;

pub use clean::Cleaner;
pub use diagnoser::{Diagnoser, diagnose};
pub use rules::{Cause, Signature, causes, finding, reference};
