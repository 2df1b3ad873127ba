//! Leaving this machine's caches fit for GitHub to keep until the next run.

use std::time::{Duration, SystemTime};

use jlkiln_agent::shrink_caches;
use jlkiln_matrix::order::{BuildDecision, Order};
use jlkiln_runner::{Context, Result};

use super::Workflow;

/// What all of a repository's caches may have on disk. GitHub keeps 10 GB, and compresses Julia to a
/// third and NVIDIA's libraries to two thirds.
const ROOM: u64 = 13_000_000_000;

#[derive(clap::Args)]
#[group(id = "cache")]
pub struct Flag {
    /// Afterwards, shrink the caches in JLKILN_HOME and take all credentials out of them. Only for a
    /// machine that serves one repository, and is then thrown away
    #[arg(long, requires = "github")]
    prepare_cache: bool,
}

pub struct Cache {
    started: SystemTime,
}

impl Flag {
    pub fn begin(&self, context: &mut Context) -> Option<Cache> {
        context.shares_caches |= self.prepare_cache;
        // A file's time comes from a coarser clock.
        self.prepare_cache.then(|| Cache { started: SystemTime::now() - Duration::from_secs(1) })
    }
}

impl Cache {
    /// Sets the output `cache-key`, unless nothing may be saved. A fault costs only time.
    pub fn finish(self, context: &Context, workflow: Option<&Workflow>, order: &Order) {
        if let Some(workflow) = workflow
            && let Err(error) = self.set_key(context, workflow, order)
        {
            context.warn(format_args!("the caches are not saved: {error}"));
        }
    }

    fn set_key(&self, context: &Context, workflow: &Workflow, order: &Order) -> Result<()> {
        // A workflow that a fork's pull request starts can read the caches.
        if order.has_private_packages && workflow.is_public() {
            return Ok(());
        }
        let is_built = |decision: &BuildDecision| !matches!(decision, BuildDecision::Unprepared(_));
        let builds = order.builds().filter(|(_, item)| is_built(&item.build)).count().max(1);
        match shrink_caches(context, self.started, ROOM / builds as u64)? {
            Some(contents) => workflow.set_output("cache-key", &contents.short()),
            None => Ok(()),
        }
    }
}
