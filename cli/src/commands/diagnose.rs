use std::io::Read;
use std::path::PathBuf;

use jlkiln_matrix::finding::first_error;
use jlkiln_runner::inspect::secrets::Redactor;
use jlkiln_runner::{Error, Result};
use jlkiln_triage::Diagnoser;
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::Output;

/// Name the root cause in the log of a failed build or start
#[derive(clap::Args)]
pub struct Args {
    /// The log, or - for standard input
    #[arg(value_name = "FILE|-")]
    log: PathBuf,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let unreadable = |error: std::io::Error| {
        Error::Usage(format!("{error}. Name a log file, or - for standard input."))
    };
    let mut log: Box<dyn Read> = match args.log.to_str() {
        Some("-") => Box::new(std::io::stdin().lock()),
        _ => Box::new(fs_err::File::open(&args.log).map_err(unreadable)?),
    };
    let mut diagnoser = Diagnoser::default();
    let mut buffer = vec![0; 1 << 18];
    while let count @ 1.. = log.read(&mut buffer).map_err(unreadable)? {
        diagnoser.feed(&buffer[..count]);
    }
    let mut findings = diagnoser.finish();
    for finding in &mut findings {
        for text in finding.evidence.iter_mut().chain([&mut finding.message]) {
            *text = Redactor::default().clean(text);
        }
    }
    let root_cause = first_error(&findings);
    let cause = root_cause.map_or("unknown", |finding| &finding.cause);
    output.data(&json!({ "cause": cause, "findings": findings }), || {
        let remark = match root_cause {
            Some(_) => "",
            None => "Cause: unknown. This log holds no error message that jlkiln can recognise.\n",
        };
        output.findings(&findings) + remark
    });
    Ok(ExitCode::of_findings(&findings))
}
