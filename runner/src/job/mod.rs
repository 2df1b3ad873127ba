//! What a build and a check both have at hand while they run.

mod files;

use std::path::PathBuf;

pub use self::files::JobFiles;
use crate::Context;
use crate::host::Host;
use crate::process::JobLog;

/// Where a job runs.
#[derive(Clone, Copy)]
pub struct JobContext<'a> {
    pub context: &'a Context,
    pub host: &'a Host,
    pub files: &'a JobFiles<'a>,
    pub log: &'a JobLog,
    /// The user's own folders, which a check must not see if this machine has them.
    pub source_folders: &'a [PathBuf],
}
