//! Exit codes.

use jlkiln_agent::pipeline::RunSummary;
use jlkiln_matrix::Finding;
use jlkiln_runner::{Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExitCode {
    Success = 0,
    Negative = 1,
    Usage = 2,
    Infrastructure = 3,
    Interrupted = 130,
}

impl ExitCode {
    pub fn negative_if(negative: bool) -> Self {
        if negative { Self::Negative } else { Self::Success }
    }

    pub fn of_summary(summary: &RunSummary) -> Self {
        let failed = summary.checks.iter().any(|entry| entry.status.is_negative());
        if summary.errors.is_empty() { Self::negative_if(failed) } else { Self::Infrastructure }
    }

    pub fn of_findings(findings: &[Finding]) -> Self {
        Self::negative_if(findings.iter().any(Finding::is_error))
    }

    pub fn of_error(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Refused => Self::Negative,
            ErrorKind::Usage => Self::Usage,
            ErrorKind::Infrastructure => Self::Infrastructure,
            ErrorKind::Cancelled => Self::Interrupted,
        }
    }
}
