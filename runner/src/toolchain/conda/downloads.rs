//! The progress of conda's downloads, as one transfer.

use std::sync::{Mutex, PoisonError};

use rattler::install::{Reporter, Transaction};
use rattler_conda_types::{PrefixRecord, RepoDataRecord};

use crate::{Context, Event};

pub(super) struct Downloads {
    context: Context,
    total: u64,
    /// The bytes that have arrived of each download.
    arrived: Mutex<Vec<u64>>,
}

impl Downloads {
    pub fn of(context: &Context, records: &[RepoDataRecord]) -> Self {
        let total = records.iter().filter_map(|record| record.package_record.size).sum();
        Self { context: context.clone(), total, arrived: Mutex::default() }
    }
}

/// rattler numbers each of its steps by what these return. Only a download needs its number.
impl Reporter for Downloads {
    fn on_download_start(&self, _: usize) -> usize {
        let mut arrived = self.arrived.lock().unwrap_or_else(PoisonError::into_inner);
        arrived.push(0);
        arrived.len() - 1
    }

    fn on_download_progress(&self, download: usize, bytes: u64, _: Option<u64>) {
        let mut arrived = self.arrived.lock().unwrap_or_else(PoisonError::into_inner);
        arrived[download] = bytes;
        let done = arrived.iter().sum::<u64>().min(self.total);
        self.context.emit(Event::Transfer { done, total: self.total });
    }

    fn on_populate_cache_start(&self, _: usize, _: &RepoDataRecord) -> usize {
        0
    }

    fn on_validate_start(&self, _: usize) -> usize {
        0
    }

    fn on_unlink_start(&self, _: usize, _: &PrefixRecord) -> usize {
        0
    }

    fn on_link_start(&self, _: usize, _: &RepoDataRecord) -> usize {
        0
    }

    fn on_post_link_start(&self, _: &str, _: &str) -> usize {
        0
    }

    fn on_pre_unlink_start(&self, _: &str, _: &str) -> usize {
        0
    }

    fn on_transaction_start(&self, _: &Transaction<PrefixRecord, RepoDataRecord>) {}
    fn on_transaction_operation_start(&self, _: usize) {}
    fn on_validate_complete(&self, _: usize) {}
    fn on_download_completed(&self, _: usize) {}
    fn on_populate_cache_complete(&self, _: usize) {}
    fn on_unlink_complete(&self, _: usize) {}
    fn on_link_complete(&self, _: usize) {}
    fn on_transaction_operation_complete(&self, _: usize) {}
    fn on_transaction_complete(&self) {}
    fn on_post_link_complete(&self, _: usize, _: bool) {}
    fn on_pre_unlink_complete(&self, _: usize, _: bool) {}
}
