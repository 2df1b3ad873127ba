//! One binary, which is linked once and runs all of its tests side by side.

mod archives;
mod choosing;
mod github;
mod layers;
mod merging;
mod model;
mod newer;
mod orders;
mod stores;
