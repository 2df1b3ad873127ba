//! What format 1 left out, and where that is found instead.
//!
//! Its files are otherwise those of format 2 without some optional fields, so `v2` reads them.

use crate::Result;
use crate::client::install::Receipt;
use crate::index::choose::ImageRequest;
use crate::index::{BuildDetails, BuildEntry};
use crate::store::Store;
use crate::store::records::read_record;

/// Gives each image of `builds` its details, which the earliest indexes left in its record.
pub(crate) fn complete_builds<'a>(
    store: &Store,
    builds: impl Iterator<Item = &'a mut BuildEntry>,
) -> Result<()> {
    for build in builds.filter(|build| build.download.is_some() && build.details.is_none()) {
        build.details = BuildDetails::of(&read_record(store, build.record)?);
    }
    Ok(())
}

/// The earliest receipts have neither the request nor the version. Such an install keeps its Julia
/// and toolkit.
pub(crate) fn complete_receipt(receipt: &mut Receipt) {
    if !receipt.request.name.is_empty() {
        return;
    }
    let developed = receipt.bundle.roots.iter().find(|package| package.path.is_some());
    receipt.version = developed.and_then(|package| package.version.clone());
    receipt.request = ImageRequest {
        name: receipt.bundle.name.clone(),
        julia: Some(receipt.cell.julia.clone()),
        cuda: receipt.cell.cuda,
        ..ImageRequest::default()
    };
}
