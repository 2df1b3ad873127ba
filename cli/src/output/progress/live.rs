//! What is going on now. A terminal has one line that is drawn again, and a log gets plain lines.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use jlkiln_matrix::text;

use super::{duration, inert};

/// How often a log hears from a long phase. Some CI systems end a job that stays silent.
const HEARTBEAT: Duration = Duration::from_secs(30);

const WITHOUT_BAR: &str = "{prefix:>12.cyan.bold} {spinner} {wide_msg} {elapsed_precise:.dim}";
const WITH_BAR: &str = "{prefix:>12.cyan.bold} [{bar:20}] {wide_msg} {elapsed_precise:.dim}";

pub(super) enum Activity {
    Saying(String),
    Counting { reached: u64, total: u64, subject: String },
    Transferring { done: u64, total: u64 },
}

impl Activity {
    fn describe(&self) -> String {
        match self {
            Self::Saying(words) => words.clone(),
            Self::Counting { reached, total, subject } => {
                format!("{reached} of {total}: {subject}")
            }
            Self::Transferring { done, total } => {
                format!("{} of {}", text::size(*done), text::size(*total))
            }
        }
    }

    /// How much is done, and of how much.
    fn share(&self) -> Option<(u64, u64)> {
        match *self {
            Self::Saying(_) => None,
            Self::Counting { reached, total, .. } => Some((reached.saturating_sub(1), total)),
            Self::Transferring { done, total } => Some((done, total)),
        }
    }
}

pub(super) struct LiveLine {
    bar: Option<ProgressBar>,
    started: Instant,
    last_printed: Instant,
    phase: String,
    activity: Option<Activity>,
    /// The bytes that the job's processes hold.
    memory: u64,
}

impl Default for LiveLine {
    fn default() -> Self {
        let now = Instant::now();
        Self {
            bar: None,
            started: now,
            last_printed: now,
            phase: String::new(),
            activity: None,
            memory: 0,
        }
    }
}

impl LiveLine {
    /// Prints a line that stays.
    pub fn print(&mut self, line: &str) {
        let write = || _ = writeln!(std::io::stderr(), "{line}");
        self.bar.as_ref().map_or_else(write, |bar| bar.suspend(write));
        self.last_printed = Instant::now();
    }

    pub fn clear(&mut self) {
        self.bar.take().inspect(|bar| bar.finish_and_clear());
    }

    /// For a new piece of work.
    pub fn restart(&mut self) {
        self.clear();
        *self = Self::default();
    }

    pub fn phase(&self) -> &str {
        &self.phase
    }

    pub fn begin_phase(&mut self, phase: &str) {
        self.phase = phase.into();
        self.activity = None;
        self.memory = 0;
        self.draw(true);
    }

    pub fn show(&mut self, activity: Activity) {
        let count = |activity: &Activity| match activity {
            Activity::Counting { reached, .. } => Some(*reached),
            _ => None,
        };
        let is_news = count(&activity) > self.activity.as_ref().and_then(count);
        self.activity = Some(activity);
        self.draw(is_news);
    }

    pub fn show_memory(&mut self, bytes: u64) {
        if bytes > 0 {
            self.memory = bytes;
            self.draw(false);
        }
    }

    fn detail(&self) -> String {
        let memory = (self.memory > 0).then(|| format!("({} of memory)", text::size(self.memory)));
        let parts = self.activity.as_ref().map(Activity::describe).into_iter().chain(memory);
        inert(&Vec::from_iter(parts).join(" "))
    }

    /// A log gets a line only if it `is_news`, or if the log has been silent for long.
    fn draw(&mut self, is_news: bool) {
        if std::io::stderr().is_terminal() && !console::Term::stderr().features().is_msys_tty() {
            self.draw_in_terminal();
        } else if is_news || self.last_printed.elapsed() > HEARTBEAT {
            let time = duration(self.started.elapsed().as_secs_f64());
            let words = format!("{} {}", inert(&self.phase), self.detail());
            self.print(&format!("{time:>12} {}", words.trim()));
        }
    }

    fn draw_in_terminal(&mut self) {
        let detail = self.detail();
        let share = self.activity.as_ref().and_then(Activity::share);
        let template = if share.is_some() { WITH_BAR } else { WITHOUT_BAR };
        let style = ProgressStyle::with_template(template).expect("a valid template");
        let bar = self.bar.get_or_insert_with(|| {
            let bar = ProgressBar::new_spinner().with_elapsed(self.started.elapsed());
            bar.enable_steady_tick(Duration::from_millis(250));
            bar
        });
        bar.set_style(style.progress_chars("=> "));
        if let Some((done, total)) = share {
            bar.set_length(total);
            bar.set_position(done);
        }
        bar.set_prefix(inert(&self.phase));
        bar.set_message(detail);
    }
}
