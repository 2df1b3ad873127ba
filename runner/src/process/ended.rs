//! From how a process ended, and what it printed, to the cause of its failure.

use jlkiln_matrix::{Finding, Status, text};
use jlkiln_supervise::{Ending, Report};
use jlkiln_triage::{CauseId, policy};

use super::{Failure, Stop};

/// One process tree that has ended.
pub struct Ended {
    pub report: Report,
    /// What its output shows.
    pub diagnosis: Vec<Finding>,
    /// Its output from the first error on, or else its last lines.
    pub excerpt: String,
}

/// The causes to name when the output explains nothing.
#[derive(Clone, Copy)]
pub struct DefaultCauses {
    pub exit: CauseId,
    pub crash: CauseId,
    pub hang: CauseId,
}

impl DefaultCauses {
    /// For a process in which mostly Julia's own code runs.
    pub const JULIA: Self =
        Self { exit: CauseId::Unknown, crash: CauseId::CompilerCrash, hang: CauseId::BuildHang };
}

impl Ended {
    /// Why the process did not succeed, if it did not.
    pub fn failure(&self, causes: DefaultCauses) -> Option<Failure> {
        let seconds = self.report.elapsed.as_secs();
        let peak = text::size(self.report.peak_memory);
        Some(match self.report.ending {
            Ending::Exited(0) => return None,
            Ending::Exited(code) => {
                self.explained(causes, causes.exit, format!("It exited with code {code}."))
            }
            Ending::Crashed(code) if cfg!(windows) => {
                let how = format!("It was ended by exception {code:#010X}.");
                self.explained(causes, causes.crash, how)
            }
            Ending::Crashed(signal) => {
                let how = format!("It was ended by signal {signal}.");
                self.explained(causes, causes.crash, how)
            }
            Ending::Cancelled => self.explained(causes, causes.exit, String::new()),
            Ending::Respawning => self.stopped_for(CauseId::SelfRespawningInit),
            Ending::ProcessLimit => self.stopped_for(CauseId::ProcessLimit),
            Ending::OutputLimit => self.stopped_for(CauseId::OutputFlood),
            Ending::Idle => self.hung(causes.hang),
            Ending::TimedOut => {
                self.ran_out(CauseId::TimeLimit, format!("It was still busy after {seconds} s."))
            }
            Ending::MemoryLimit => {
                let how = format!("It passed its memory limit, at {peak}.");
                self.ran_out(CauseId::OutOfMemory, how)
            }
            Ending::KilledForMemory => {
                let how = format!("The system killed it for memory, at {peak}.");
                self.ran_out(CauseId::OutOfMemory, how)
            }
        })
    }

    pub fn require_success(&self, causes: DefaultCauses) -> Result<(), Stop> {
        self.failure(causes).map_or(Ok(()), |failure| Err(Stop::Failed(failure)))
    }

    /// The supervisor ended it for something that it did.
    fn stopped_for(&self, cause: CauseId) -> Failure {
        vec![self.with_process_tree(cause)].into()
    }

    /// The output may show what it was waiting for, and then has better advice than the cause.
    fn hung(&self, cause: CauseId) -> Failure {
        let mut found = self.with_process_tree(cause);
        if let Some(shown) = self.diagnosis.iter().find(|shown| cause.is_cause_of(shown)) {
            found.advice = shown.advice.clone();
        }
        vec![found].into()
    }

    /// It met a limit, which is not shown to be the project's fault.
    fn ran_out(&self, cause: CauseId, message: String) -> Failure {
        let findings = vec![self.with_process_tree(cause).saying(message)];
        Failure { status: Status::Inconclusive, findings }
    }

    fn with_process_tree(&self, cause: CauseId) -> Finding {
        let evidence = format!("{}\n{}", self.report.ended, self.excerpt);
        cause.finding().with_evidence(evidence.trim())
    }

    /// It ended by itself. `cause` and `how` are used if the output names no cause.
    fn explained(&self, causes: DefaultCauses, cause: CauseId, how: String) -> Failure {
        let mut findings = self.diagnosis.clone();
        match findings.iter_mut().find(|found| found.is_error()) {
            // A log alone cannot tell whose code crashed, but the caller knows what was running.
            Some(crash) if policy(crash).is_crash => {
                let is_named = causes.crash.is_cause_of(crash);
                let named = if is_named { crash.clone() } else { causes.crash.finding() };
                *crash = self.renamed(crash, named);
            }
            Some(error) if CauseId::Unknown.is_cause_of(error) => {
                let message = format!("{how} {}", error.message);
                *error = self.renamed(error, cause.finding().saying(message.trim()));
            }
            Some(_) => {}
            None => findings.insert(0, cause.finding().saying(how).with_evidence(&self.excerpt)),
        }
        findings.into()
    }

    /// `found`, with the cause and the words of `named`.
    fn renamed(&self, found: &Finding, named: Finding) -> Finding {
        let Finding { cause, message, advice, source, .. } = named;
        Finding { cause, message, advice, source, ..found.clone() }.with_evidence(&self.excerpt)
    }
}
