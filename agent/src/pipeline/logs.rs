//! The logs of a run that publishes nothing, which would otherwise go with its staging.

use jlkiln_dist::store::layout;
use jlkiln_runner::host::eviction::{Entry, evict};
use jlkiln_runner::host::tree;
use jlkiln_runner::{Context, Result};

use super::{RunSummary, Staging};

const MOST_KEPT: u64 = 50;

/// Each log gets the same path under [`Home::kept_logs`] as it has in a store.
///
/// [`Home::kept_logs`]: jlkiln_runner::host::home::Home::kept_logs
pub(super) fn keep(context: &Context, staging: &Staging<'_>, summary: &RunSummary) -> Result<()> {
    let kept = context.home.kept_logs();
    let earlier =
        tree::entries(&kept.join(layout::LOGS)).map(|log| Entry::new(log.clone(), &log, 1));
    evict(earlier, MOST_KEPT, |log| fs_err::remove_file(log).is_ok());

    let Some(staged) = staging.store.local_path() else { return Ok(()) };
    let of_builds = summary.builds.iter().flat_map(|build| &build.log);
    for key in of_builds.chain(summary.checks.iter().flat_map(|check| &check.log)) {
        jlkiln_dist::files::replace(&kept.join(key), &fs_err::read(staged.join(key))?)?;
    }
    Ok(())
}
