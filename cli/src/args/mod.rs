//! The options that several commands share, and their defaults.

pub mod images;
pub mod orders;
pub mod queue;
pub mod stores;

use std::time::Duration;

use jlkiln_runner::{Context, DEFAULT_PATIENCE};

/// The most seconds that an option may name.
const YEAR: u64 = 365 * 24 * 3600;

#[derive(clap::Args)]
pub struct PatienceArg {
    /// How long to wait for a store that goes away once work has begun
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_PATIENCE.as_secs())]
    #[arg(value_parser = clap::value_parser!(u64).range(0..=YEAR))]
    patience: u64,
}

impl PatienceArg {
    pub fn apply(&self, context: &mut Context) {
        context.patience = Duration::from_secs(self.patience);
    }
}
