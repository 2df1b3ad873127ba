//! A build that records nothing. Its processes see this machine's own paths, and share one depot.

use std::path::{Path, PathBuf};

use jlkiln_matrix::record::job::BuildJob;
use jlkiln_runner::Result;
use jlkiln_runner::host::sandbox::Sandbox;

use super::{Build, Mode, Process, Role};
use crate::protocol::precompile::IsolatedCaches;
use crate::workspace::{Rules, Workspace};

pub(super) struct Ordinary;

impl Mode for Ordinary {
    fn workspace_rules(&self, _: &BuildJob) -> Rules {
        Rules::default()
    }

    fn show(&self, sandbox: &mut Sandbox, workspace: &Workspace, read: [&Path; 2]) -> Result<()> {
        sandbox.write(workspace.path());
        read.into_iter().for_each(|folder| sandbox.read(folder));
        Ok(())
    }

    fn cache_depots(&self, workspace: &Workspace, _: Role<'_>) -> Vec<PathBuf> {
        vec![workspace.cache_depot()]
    }

    fn adjust(&self, _: &mut Process<'_>, _: Role<'_>) -> Result<()> {
        Ok(())
    }

    fn isolation(&self, _: &Build<'_>, _: usize) -> Option<IsolatedCaches> {
        None
    }
}
