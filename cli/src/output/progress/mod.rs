//! Progress on stderr: one live line on a terminal, plain lines anywhere else.

mod live;
mod phases;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use console::{Color, style};
use jlkiln_matrix::record::{Image, Kernels, Record};
use jlkiln_matrix::{Status, text};
use jlkiln_runner::Event;

use self::live::{Activity, LiveLine};
use self::phases::PhaseTimes;

#[derive(Clone)]
pub struct Progress {
    state: Arc<Mutex<State>>,
    verbose: bool,
}

#[derive(Default)]
struct State {
    line: LiveLine,
    phases: PhaseTimes,
}

pub fn duration(seconds: f64) -> String {
    if seconds < 60.0 {
        format!("{seconds:.1}s")
    } else {
        format!("{}m {:02}s", seconds as u64 / 60, seconds as u64 % 60)
    }
}

pub fn colour(status: Status) -> Color {
    match status {
        Status::Pass => Color::Green,
        Status::Fail | Status::Revoked => Color::Red,
        _ => Color::Yellow,
    }
}

fn describe_size(image: &Image) -> String {
    let [download, install] = [image.archive.download_size(), image.archive.installed_size()];
    let shares = image.largest.iter().map(|it| format!("{} {}", it.name, text::size(it.size)));
    let shares = shares.collect::<Vec<_>>().join(", ");
    format!("{} to download, {} installed: {shares}", text::size(download), text::size(install))
}

/// A verb for how a job ended, and what the job cost.
pub fn describe_record(record: &Record) -> (&'static str, String) {
    let verb = match record.status {
        Status::Pass if record.image.is_some() => "Built",
        Status::Pass => "Passed",
        Status::Inconclusive => "Stopped",
        _ => "Failed",
    };
    let peak = text::size(record.peak_memory);
    (verb, format!("{} in {}, peak {peak}", record.job, duration(record.seconds)))
}

/// Text from a child or a store, made harmless to a terminal and to GitHub's log commands.
pub fn inert(text: &str) -> String {
    let visible: String =
        text.chars().filter(|c| !c.is_control() || matches!(c, '\n' | '\t')).collect();
    let line = |line: &str| {
        if line.trim_start().starts_with("::") {
            line.replacen("::", ": :", 1)
        } else {
            line.into()
        }
    };
    visible.split_inclusive('\n').map(line).collect::<String>().replace("##[", "## [")
}

impl State {
    fn verb(&mut self, verb: &str, colour: Color, text: &str) {
        let verb = style(format!("{verb:>12}")).fg(colour).bold().for_stderr();
        self.line.print(&format!("{verb} {}", inert(text)));
    }

    fn finish(&mut self, record: &Record) {
        self.line.clear();
        let (verb, cost) = describe_record(record);
        self.verb(verb, colour(record.status), &cost);
        let times = std::mem::take(&mut self.phases).describe();
        let Some(image) = &record.image else { return };
        if !times.is_empty() {
            self.verb("Time", Color::Cyan, &times);
        }
        self.verb("Size", Color::Cyan, &describe_size(image));
        if let Some(Kernels { launched, shipped, .. }) = image.kernels {
            self.verb("Kernels", Color::Cyan, &format!("{launched} launched, {shipped} shipped"));
        }
        let notes = [
            ("a whole image", record.fallback_reason()),
            ("not reproducible", record.irreproducible_reason()),
        ];
        for (what, reason) in notes {
            if let Some(reason) = reason {
                self.verb("Note", Color::Cyan, &format!("It is {what}, because {reason}."));
            }
        }
    }
}

impl Progress {
    pub fn new(verbose: bool) -> Self {
        Self { state: Arc::default(), verbose }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn show(&self, event: Event<'_>) {
        let mut state = self.state();
        match event {
            Event::Started { verb, subject } => {
                state.line.restart();
                state.verb(
                    verb,
                    if verb == "Untested" { Color::Yellow } else { Color::Green },
                    subject,
                );
            }
            Event::Phase(phase) => {
                state.phases.begin(phase);
                state.line.begin_phase(phase);
            }
            Event::Count { reached, total, subject } => {
                state.line.show(Activity::Counting { reached, total, subject: subject.into() });
            }
            Event::Transfer { done, total } => {
                state.line.show(Activity::Transferring { done, total })
            }
            Event::Memory(bytes) => state.line.show_memory(bytes),
            Event::Output(line) if self.verbose => {
                state.line.print(&format!("{:>12} {}", "|", inert(line)))
            }
            // Only Pkg knows what it is downloading.
            Event::Output(line) if state.line.phase() == "download" => {
                state.line.show(Activity::Saying(text::clip(line.trim(), 80)));
            }
            Event::Output(_) => {}
            Event::Finished(record) => state.finish(record),
            Event::Warning(message) => state.verb("Warning", Color::Yellow, message),
        }
    }

    pub fn say(&self, verb: &str, text: impl std::fmt::Display) {
        self.show(Event::Started { verb, subject: &text.to_string() });
    }

    pub fn warn(&self, message: &str) {
        self.show(Event::Warning(message));
    }

    /// Prints `line` as it is. Only jlkiln's own workflow commands may go without [`inert`].
    pub fn raw(&self, line: &str) {
        self.state().line.print(line);
    }

    pub fn error(&self, message: &str) {
        let mut state = self.state();
        state.line.clear();
        state.line.print(&format!(
            "{} {}",
            style("error:").red().bold().for_stderr(),
            inert(message)
        ));
    }

    pub fn clear(&self) {
        self.state().line.clear();
    }
}
