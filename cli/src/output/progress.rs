//! Progress on stderr: one live line on a terminal, plain lines anywhere else.

use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use console::{Color, style};
use indicatif::{ProgressBar, ProgressStyle};
use jlkiln_matrix::record::{Image, Kernels, Record};
use jlkiln_matrix::{Status, text};
use jlkiln_runner::Event;

/// How often a log hears from a long phase. Some CI systems end a job that stays silent.
const HEARTBEAT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Progress {
    state: Arc<Mutex<State>>,
    verbose: bool,
}

struct State {
    bar: Option<ProgressBar>,
    started: Instant,
    last_line: Instant,
    phase: String,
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
    fn print(&mut self, line: &str) {
        let write = || _ = writeln!(std::io::stderr(), "{line}");
        self.bar.as_ref().map_or_else(write, |bar| bar.suspend(write));
        self.last_line = Instant::now();
    }

    fn verb(&mut self, verb: &str, colour: Color, text: &str) {
        self.print(&format!(
            "{} {}",
            style(format!("{verb:>12}")).fg(colour).bold().for_stderr(),
            inert(text)
        ));
    }

    fn status(&mut self, detail: &str) {
        let text = format!("{} {detail}", self.phase);
        if std::io::stderr().is_terminal() && !console::Term::stderr().features().is_msys_tty() {
            let started = self.started;
            let bar = self.bar.get_or_insert_with(|| {
                let template =
                    ProgressStyle::with_template("{spinner:>12.cyan} {msg}  {elapsed_precise}")
                        .expect("a valid template");
                let bar =
                    ProgressBar::new_spinner().with_style(template).with_elapsed(started.elapsed());
                bar.enable_steady_tick(Duration::from_millis(250));
                bar
            });
            bar.set_message(text);
        } else if detail.is_empty() || self.last_line.elapsed() > HEARTBEAT {
            self.print(&format!(
                "{:>12} {}",
                duration(self.started.elapsed().as_secs_f64()),
                inert(text.trim())
            ));
        }
    }

    fn clear(&mut self) {
        self.bar.take().inspect(|bar| bar.finish_and_clear());
    }
}

impl Progress {
    pub fn new(verbose: bool) -> Self {
        let now = Instant::now();
        Self {
            state: Arc::new(Mutex::new(State {
                bar: None,
                started: now,
                last_line: now,
                phase: String::new(),
            })),
            verbose,
        }
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub fn show(&self, event: Event<'_>) {
        let mut state = self.state();
        match event {
            Event::Started { verb, subject } => {
                state.clear();
                state.started = Instant::now();
                state.phase.clear();
                state.verb(
                    verb,
                    if verb == "Untested" { Color::Yellow } else { Color::Green },
                    subject,
                );
            }
            Event::Phase(phase) => {
                state.phase = phase.into();
                state.status("");
            }
            Event::Memory(0) => {}
            Event::Memory(bytes) => state.status(&format!(" {}", text::size(bytes))),
            Event::Transfer { done, total } => {
                state.status(&format!("{} of {}", text::size(done), text::size(total)))
            }
            Event::Output(line) if self.verbose => {
                state.print(&format!("{:>12} {}", "|", inert(line)))
            }
            Event::Output(_) => {}
            Event::Finished(record) => {
                state.clear();
                let (verb, cost) = describe_record(record);
                state.verb(verb, colour(record.status), &cost);
                if let Some(image) = &record.image {
                    state.verb("Size", Color::Cyan, &describe_size(image));
                    if let Some(Kernels { launched, shipped, .. }) = image.kernels {
                        let counts = format!("{launched} launched, {shipped} shipped");
                        state.verb("Kernels", Color::Cyan, &counts);
                    }
                }
                let notes = [
                    ("a whole image", record.fallback_reason()),
                    ("not reproducible", record.irreproducible_reason()),
                ];
                for (what, reason) in notes {
                    if let Some(reason) = reason {
                        state.verb(
                            "Note",
                            Color::Cyan,
                            &format!("It is {what}, because {reason}."),
                        );
                    }
                }
            }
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
        self.state().print(line);
    }

    pub fn error(&self, message: &str) {
        let mut state = self.state();
        state.clear();
        state.print(&format!("{} {}", style("error:").red().bold().for_stderr(), inert(message)));
    }

    pub fn clear(&self) {
        self.state().clear();
    }
}
