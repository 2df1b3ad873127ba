//! Reading a process's output as it comes: into lines, without secrets, and past the diagnoser.

use std::collections::VecDeque;

use jlkiln_matrix::text;
use jlkiln_supervise::{Process, Report, Stream, Watcher};
use jlkiln_triage::{Cleaner, Diagnoser};

use super::{Ended, JobLog};
use crate::inspect::secrets::Redactor;
use crate::{Context, Event};

const MAX_LINE: usize = 64 << 10;
const EXCERPT_LINES: usize = 24;
/// How one of jlkiln's Julia programs says that a new phase has begun. That is only ever shown.
const PHASE_MARK: &str = "jlkiln-phase: ";
/// The same for how far that phase has come, as `REACHED TOTAL SUBJECT`.
const COUNT_MARK: &str = "jlkiln-count: ";

fn count_in(line: &str) -> Option<Event<'_>> {
    let (reached, rest) = line.strip_prefix(COUNT_MARK)?.split_once(' ')?;
    let (total, subject) = rest.split_once(' ')?;
    Some(Event::Count { reached: reached.parse().ok()?, total: total.parse().ok()?, subject })
}

pub(super) struct OutputReader<'a, 'b> {
    context: &'a Context,
    log: &'a JobLog,
    observer: Option<&'b mut dyn Watcher>,
    streams: [LineBuffer; 2],
    diagnoser: Diagnoser,
    excerpt: Excerpt,
}

impl<'a, 'b> OutputReader<'a, 'b> {
    pub fn new(
        context: &'a Context,
        log: &'a JobLog,
        observer: Option<&'b mut dyn Watcher>,
    ) -> Self {
        Self {
            context,
            log,
            observer,
            streams: Default::default(),
            diagnoser: Diagnoser::default(),
            excerpt: Excerpt::default(),
        }
    }

    pub fn finish(mut self, report: Report) -> Ended {
        for mut stream in std::mem::take(&mut self.streams) {
            self.read(&stream.take_all());
        }
        Ended {
            report,
            diagnosis: self.diagnoser.finish(),
            excerpt: Vec::from(self.excerpt.lines).join("\n"),
        }
    }

    fn read(&mut self, text: &str) {
        self.diagnoser.feed(text.as_bytes());
        for line in text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()) {
            if let Some(phase) = line.strip_prefix(PHASE_MARK) {
                self.log.phase(self.context, phase);
            } else if let Some(count) = count_in(line) {
                self.context.emit(count);
            } else {
                self.log.line(line);
                self.context.emit(Event::Output(line));
                self.excerpt.push(line);
            }
        }
    }
}

impl Watcher for OutputReader<'_, '_> {
    fn output(&mut self, stream: Stream, bytes: &[u8]) {
        if let Some(observer) = &mut self.observer {
            observer.output(stream, bytes);
        }
        let lines = self.streams[stream as usize].push(bytes);
        self.read(&lines);
    }

    fn sample(&mut self, processes: &[Process], memory: u64) -> bool {
        self.context.emit(Event::Memory(memory));
        self.observer.as_mut().is_some_and(|observer| observer.sample(processes, memory))
    }
}

/// One stream. It holds a line back until it is whole, so that no secret is cut in two.
#[derive(Default)]
struct LineBuffer {
    cleaner: Cleaner,
    redactor: Redactor,
    unfinished: Vec<u8>,
}

impl LineBuffer {
    /// Returns the lines that `bytes` complete.
    fn push(&mut self, bytes: &[u8]) -> String {
        self.cleaner.push(bytes, &mut self.unfinished);
        match memchr::memrchr2(b'\n', b'\r', &self.unfinished) {
            Some(line_end) => self.take(line_end + 1),
            None if self.unfinished.len() > MAX_LINE => self.take(self.last_word_start()),
            None => String::new(),
        }
    }

    /// An endless line is cut here, between two words if it has more than one.
    fn last_word_start(&self) -> usize {
        let is_in_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+/=".contains(byte);
        let gap = self.unfinished.iter().rposition(|byte| !is_in_token(byte));
        gap.map_or(self.unfinished.len(), |gap| gap + 1)
    }

    fn take_all(&mut self) -> String {
        self.take(self.unfinished.len())
    }

    fn take(&mut self, length: usize) -> String {
        let text = self.redactor.clean(&String::from_utf8_lossy(&self.unfinished[..length]));
        self.unfinished.drain(..length);
        text
    }
}

/// The lines from the first error on. Until there is an error, it is the latest lines.
#[derive(Default)]
struct Excerpt {
    lines: VecDeque<String>,
    has_error: bool,
}

impl Excerpt {
    fn push(&mut self, line: &str) {
        if !self.has_error {
            let is_exception = line.contains("ERROR");
            let is_crash = line.contains("fatal: ") || line.contains("] signal ");
            self.has_error = is_exception || is_crash;
            let earlier_lines = if is_exception {
                0
            } else if is_crash {
                // The line before a crash often says what led to it.
                1
            } else {
                EXCERPT_LINES - 1
            };
            self.lines.drain(..self.lines.len().saturating_sub(earlier_lines));
        }
        if self.lines.len() < EXCERPT_LINES {
            self.lines.push_back(text::clip(line, 300));
        }
    }
}
