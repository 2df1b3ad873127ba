//! A user's side: installing a published image, and starting it.

mod fetch;
mod launch;
mod staleness;

pub use self::fetch::{Fetched, fetch};
pub use self::launch::{Launch, prepare_launch};
