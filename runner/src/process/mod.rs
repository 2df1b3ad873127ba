//! Running one process of a job: in a sandbox, within limits, and with its output in the job's log.

mod ended;
mod failure;
mod log;
mod output;

use std::path::Path;
use std::process::Command;

use jlkiln_matrix::record::Isolation;
use jlkiln_supervise::{Ending, Limits, Watcher};
use jlkiln_triage::Sign;

pub use self::ended::{DefaultCauses, Ended};
pub use self::failure::{Failure, Stop, split_failure};
pub use self::log::JobLog;
use self::output::OutputReader;
use crate::host::sandbox::{self, Sandbox};
use crate::inspect::secrets::Redactor;
use crate::{Context, Error, Result};

/// A command, and all that confines it.
pub struct Invocation<'a> {
    pub command: &'a Command,
    pub sandbox: &'a Sandbox,
    /// Where it starts.
    pub folder: &'a Path,
    pub limits: &'a Limits,
}

impl Invocation<'_> {
    /// Runs it to its end. `observer` sees the raw output and the processes.
    pub fn run(
        &self,
        context: &Context,
        log: &JobLog,
        observer: Option<&mut dyn Watcher>,
    ) -> Result<Ended> {
        context.check_cancelled()?;
        let arguments: Vec<_> = self.command.get_args().collect();
        tracing::debug!(program = ?self.command.get_program(), ?arguments, "starting");
        let command = self.sandbox.wrap(self.command, self.folder);
        let program = command.get_program().to_string_lossy().into_owned();
        let mut reader = OutputReader::new(context, log, observer);
        let mut report = jlkiln_supervise::run(command, self.limits, &context.cancel, &mut reader)
            .map_err(|source| Error::CannotStart { program, source })?;
        tracing::debug!(ending = ?report.ending, elapsed = ?report.elapsed, "ended");

        report.ending = as_the_child_ended(report.ending);
        report.ended = Redactor::default().clean(&without_sandbox(&report.ended));
        let process = reader.finish(report);
        log.note_memory(process.report.peak_memory);
        self.check_for_host_fault(context, &process)?;
        Ok(process)
    }

    /// Fails if the process says nothing about the project. A program may print anything, so its
    /// output only says what to look at.
    fn check_for_host_fault(&self, context: &Context, process: &Ended) -> Result<()> {
        match process.report.ending {
            Ending::Exited(0) => return Ok(()),
            Ending::Cancelled => return Err(Error::Cancelled),
            _ => {}
        }
        if Sign::SandboxFailed.is_in(&process.excerpt) && !self.sandbox.starts(self.folder) {
            let fault = format!("the sandbox did not start: {}", process.excerpt);
            return Err(Error::Infrastructure(fault));
        }
        if Sign::DiskFull.is_in(&process.excerpt)
            && let Some(folder) = context.home.full_folder()
        {
            return Err(Error::DiskFull { folder });
        }
        Ok(())
    }
}

/// Bubblewrap passes a signal on as an exit code, the way a shell does.
fn as_the_child_ended(ending: Ending) -> Ending {
    match ending {
        Ending::Exited(code @ 129..160) if sandbox::isolation() == Isolation::Bubblewrap => {
            Ending::Crashed(code - 128)
        }
        other => other,
    }
}

/// A drawing of a process tree, without bubblewrap's own processes.
fn without_sandbox(tree: &str) -> String {
    tree.split_inclusive('\n').filter(|line| !line.contains(" MB  bwrap ")).collect()
}
