//! Trying the scan for leaks and the repair on planted ones, since both lean on Julia's internals.

use jlkiln_matrix::Finding;
use jlkiln_runner::Result;
use jlkiln_triage::CauseId;

use crate::environment::{Build, Role};
use crate::protocol::image::SelfTest;

/// What is wrong with the scan on this Julia. `None` if it works.
pub(crate) fn run(build: &Build<'_>) -> Result<Option<Finding>> {
    build.phase("self-test");
    let (process, reply) = build.process(Role::Tool, build.toolchain.julia())?.ask(&SelfTest {})?;
    let Some(fault) = reply.unwrap_or(Some("Julia stopped".into())) else { return Ok(None) };
    let version = &build.job.julia.version;
    let message =
        format!("The scan for leaks is blind on Julia {version}: in a self-test, {fault}.");
    Ok(Some(CauseId::ScanBlind.finding().saying(message).with_evidence(&process.excerpt)))
}
