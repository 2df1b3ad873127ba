//! A user's side: installing a published image, starting it, and removing it.

mod fetch;
mod launch;
mod launcher;
mod layers;
mod links;
pub(crate) mod outputs;
mod recording;
pub(crate) mod staleness;
mod upkeep;

pub use self::fetch::{Fetched, fetch};
pub use self::launch::{Launch, LaunchRequest, prepare_launch, refuse_revoked};
pub use self::links::StablePaths;
pub use self::upkeep::{all_of, installed, names, uninstall, uninstall_beside, update};
