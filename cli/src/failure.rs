//! Exit codes, and how an error is shown.

use jlkiln_agent::Error;
use jlkiln_agent::scan::secrets::Redactor;
use jlkiln_agent::tally::Summary;
use jlkiln_matrix::Finding;
use serde_json::json;

use crate::output::Output;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Code {
    Success = 0,
    Negative = 1,
    Usage = 2,
    Infrastructure = 3,
    Interrupted = 130,
}

impl Code {
    pub fn negative_if(negative: bool) -> Self {
        if negative { Self::Negative } else { Self::Success }
    }

    pub fn of_summary(summary: &Summary) -> Self {
        let failed = summary.checks.iter().any(|entry| entry.status.is_negative());
        if summary.errors.is_empty() { Self::negative_if(failed) } else { Self::Infrastructure }
    }

    pub fn of_findings(findings: &[Finding]) -> Self {
        Self::negative_if(findings.iter().any(Finding::is_error))
    }
}

pub fn report(output: &Output, error: &Error) -> Code {
    use jlkiln_dist::Error as Store;
    let code = match error {
        Error::Refused(_) | Error::Store(Store::Refused(_)) => Code::Negative,
        Error::Usage(_) | Error::Store(Store::Invalid(_)) => Code::Usage,
        Error::Cancelled => Code::Interrupted,
        Error::Infrastructure(_) | Error::Io(_) | Error::Store(_) => Code::Infrastructure,
    };
    let advice = match error {
        Error::Io(io) | Error::Store(Store::Io(io)) => match io.kind() {
            std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded => {
                ". Free some space, or move JLKILN_HOME or the store."
            }
            std::io::ErrorKind::ReadOnlyFilesystem | std::io::ErrorKind::PermissionDenied => {
                ". Check that JLKILN_HOME and the store can be written."
            }
            _ => "",
        },
        _ => "",
    };
    let message = Redactor::default().clean(&format!("{error}{advice}"));
    output.progress.error(&message);
    output.data(&json!({ "error": message, "exit_code": code as u8 }), String::new);
    code
}
