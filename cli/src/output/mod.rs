//! All that the program prints: data on stdout, for people or as JSON, and progress on stderr.

pub mod conclusion;
pub mod fetched;
mod findings;
pub mod log;
pub mod progress;
mod table;

use std::io::{ErrorKind, Write};
use std::sync::OnceLock;

use jlkiln_runner::inspect::secrets::Redactor;
use jlkiln_runner::{Context, Error, Result};
use serde::Serialize;
use serde_json::json;

use self::progress::Progress;
pub use self::table::{cells, columns, optional, table};
use crate::exit::ExitCode;

pub struct Output {
    json: bool,
    pub verbose: bool,
    pub progress: Progress,
    stdout_error: OnceLock<std::io::Error>,
}

impl Output {
    pub fn new(json: bool, verbose: bool) -> Self {
        Self { json, verbose, progress: Progress::new(verbose), stdout_error: OnceLock::new() }
    }

    /// A context whose events are shown as progress.
    pub fn context(&self) -> Result<Context> {
        let progress = self.progress.clone();
        Context::from_environment(move |event| progress.show(event))
    }

    /// Prints `value` with `--json`, and else what `for_people` makes of it. A closed pipe is no
    /// error.
    pub fn data(&self, value: &impl Serialize, for_people: impl FnOnce() -> String) {
        self.progress.clear();
        // GitHub takes `##[` for a command anywhere in a line. It can only be inside a string,
        // where this is the same text.
        let json = || {
            serde_json::to_string_pretty(value).expect("plain data").replace("##[", "##\\u005b")
                + "\n"
        };
        let text = if self.json { json() } else { for_people() };
        let mut stdout = std::io::stdout();
        if let Err(error) = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
            && error.kind() != ErrorKind::BrokenPipe
        {
            let _ = self.stdout_error.set(error);
        }
    }

    /// The exit code of a command that ended with `code`. It fails if its output was lost.
    pub fn finish(&self, code: ExitCode) -> ExitCode {
        self.progress.clear();
        let Some(error) = self.stdout_error.get() else { return code };
        self.progress.error(&format!("cannot write to stdout: {error}. Check where it leads."));
        code.max(ExitCode::Infrastructure)
    }

    /// Shows why the command failed, and returns its exit code.
    pub fn error(&self, error: &Error) -> ExitCode {
        let code = ExitCode::of_error(error);
        let message = Redactor::default().clean(&error.with_advice());
        self.progress.error(&message);
        self.data(&json!({ "error": message, "exit_code": code as u8 }), String::new);
        code
    }
}
