//! Runs a job's processes, and keeps one log of them with no secrets in it.

use std::collections::VecDeque;
use std::process::Command;

use jlkiln_matrix::record::Isolation;
use jlkiln_matrix::{Finding, Status, text};
use jlkiln_supervise::{Ending, Limits, Process, Report, Stream, Watcher};
use jlkiln_triage::{Cleaner, Diagnoser, finding};

use crate::scan::secrets::Redactor;
use crate::{Context, Error, Event, Result, sandbox};

/// A log keeps this much from its start, and as much from its end.
const KEPT: usize = 2 << 20;
const MAX_LINE: usize = 64 << 10;
const EVIDENCE_LINES: usize = 24;

/// A job that did not pass, and why.
#[derive(Clone, Debug)]
pub struct Failure {
    pub status: Status,
    /// Root cause first.
    pub findings: Vec<Finding>,
}

impl From<Vec<Finding>> for Failure {
    fn from(findings: Vec<Finding>) -> Self {
        Self { status: Status::Fail, findings }
    }
}

/// Why a job's work stopped early: with a verdict, or without one.
#[derive(Debug)]
pub(crate) enum Stop {
    Failed(Failure),
    Error(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

/// Splits a verdict from an error.
pub(crate) fn settle<T>(result: Result<T, Stop>) -> Result<Result<T, Failure>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Stop::Failed(failure)) => Ok(Err(failure)),
        Err(Stop::Error(error)) => Err(error),
    }
}

/// One process tree that has ended.
pub(crate) struct Step {
    pub report: Report,
    /// What its output shows.
    pub diagnosis: Vec<Finding>,
    /// The phase that it last announced.
    pub phase: Option<String>,
    /// Its output from the first error on, or else its last lines.
    pub excerpt: String,
}

pub struct Transcript {
    head: String,
    tail: VecDeque<String>,
    tail_size: usize,
    omitted: u64,
    pub peak_memory: u64,
}

impl Transcript {
    pub(crate) fn new() -> Self {
        Self { head: String::new(), tail: VecDeque::new(), tail_size: 0, omitted: 0, peak_memory: 0 }
    }

    pub(crate) fn line(&mut self, line: &str) {
        if self.head.len() < KEPT {
            self.head.extend([line, "\n"]);
            return;
        }
        self.tail_size += line.len() + size_of::<String>();
        self.tail.push_back(line.into());
        while self.tail_size > KEPT {
            self.tail_size -= self.tail.pop_front().map_or(0, |dropped| dropped.len() + size_of::<String>());
            self.omitted += 1;
        }
    }

    pub(crate) fn phase(&mut self, context: &Context, name: &str) {
        self.line(&format!("== {name}"));
        context.emit(Event::Phase(name));
    }

    pub(crate) fn text(&self) -> String {
        let gap = if self.omitted > 0 { format!("[{} lines left out]\n", self.omitted) } else { String::new() };
        self.tail.iter().fold(self.head.clone() + &gap, |text, line| text + line + "\n")
    }

    /// Runs `command` to its end. `also` sees the raw output and the processes.
    pub(crate) fn run(
        &mut self,
        context: &Context,
        command: Command,
        limits: &Limits,
        also: Option<&mut dyn Watcher>,
    ) -> Result<Step> {
        context.check_cancelled()?;
        let program = command.get_program().to_string_lossy().into_owned();
        let mut reader = Reader {
            context,
            transcript: self,
            also,
            streams: Default::default(),
            diagnoser: Diagnoser::default(),
            phase: None,
            excerpt: VecDeque::new(),
            saw_error: false,
        };
        let mut report = jlkiln_supervise::run(command, limits, &context.cancel, &mut reader)
            .map_err(|error| Error::Infrastructure(format!("cannot start {program}: {error}")))?;
        for stream in [Stream::Out, Stream::Err] {
            reader.take(stream, &[]);
        }
        let Reader { diagnoser, phase, excerpt, .. } = reader;
        let excerpt = Vec::from(excerpt).join("\n");
        self.peak_memory = self.peak_memory.max(report.peak_memory);
        let own_processes = report.ended.split_inclusive('\n').filter(|line| !line.contains(" MB  bwrap "));
        report.ended = Redactor::default().clean(&own_processes.collect::<String>());
        report.ending = match report.ending {
            Ending::Cancelled => return Err(Error::Cancelled),
            Ending::Exited(1) if excerpt.starts_with("bwrap: ") || excerpt.starts_with("unshare: ") => {
                return Err(Error::Infrastructure(format!("the sandbox did not start: {excerpt}")));
            }
            ending if ending != Ending::Exited(0) && is_disk_full(&excerpt) => {
                let home = context.home.path().display();
                return Err(Error::Infrastructure(format!(
                    "no space is left on the disk. Free some in {home}, or move JLKILN_HOME."
                )));
            }
            // Bubblewrap passes a signal on the way a shell does.
            Ending::Exited(code @ 129..160) if sandbox::isolation() == Isolation::Bubblewrap => {
                Ending::Crashed(code - 128)
            }
            other => other,
        };
        Ok(Step { report, diagnosis: diagnoser.finish(), phase, excerpt })
    }
}

fn is_disk_full(output: &str) -> bool {
    ["No space left on device", "ENOSPC", "Disk quota exceeded", "not enough space on the disk"]
        .iter()
        .any(|sign| output.contains(sign))
}

#[derive(Default)]
struct Lines {
    cleaner: Cleaner,
    redactor: Redactor,
    unfinished: Vec<u8>,
}

struct Reader<'a, 'b> {
    context: &'a Context,
    transcript: &'a mut Transcript,
    also: Option<&'b mut dyn Watcher>,
    streams: [Lines; 2],
    diagnoser: Diagnoser,
    phase: Option<String>,
    excerpt: VecDeque<String>,
    saw_error: bool,
}

impl Reader<'_, '_> {
    /// Handles each whole line. An empty `bytes` ends the stream.
    fn take(&mut self, stream: Stream, bytes: &[u8]) {
        let mut lines = std::mem::take(&mut self.streams[stream as usize]);
        lines.cleaner.push(bytes, &mut lines.unfinished);
        let whole = match memchr::memrchr2(b'\n', b'\r', &lines.unfinished) {
            _ if bytes.is_empty() => lines.unfinished.len(),
            Some(end) => end + 1,
            // An endless line is cut between words where it can be, so that no token is cut in two.
            None if lines.unfinished.len() > MAX_LINE => lines
                .unfinished
                .iter()
                .rposition(|byte| !byte.is_ascii_alphanumeric() && !b"_-+/=".contains(byte))
                .map_or(lines.unfinished.len(), |i| i + 1),
            None => 0,
        };
        let text = lines.redactor.clean(&String::from_utf8_lossy(&lines.unfinished[..whole]));
        self.diagnoser.feed(text.as_bytes());
        text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).for_each(|line| self.line(line));
        lines.unfinished.drain(..whole);
        self.streams[stream as usize] = lines;
    }

    fn line(&mut self, line: &str) {
        if let Some(phase) = line.strip_prefix("jlkiln-phase: ") {
            self.phase = Some(phase.into());
            return self.transcript.phase(self.context, phase);
        }
        self.transcript.line(line);
        self.context.emit(Event::Output(line));
        let starts_error = ["ERROR", "fatal: ", "] signal "].iter().any(|sign| line.contains(sign));
        if starts_error && !std::mem::replace(&mut self.saw_error, true) {
            self.excerpt.drain(..self.excerpt.len().saturating_sub(usize::from(!line.contains("ERROR"))));
        }
        if !self.saw_error && self.excerpt.len() == EVIDENCE_LINES {
            self.excerpt.pop_front();
        }
        if self.excerpt.len() < EVIDENCE_LINES {
            self.excerpt.push_back(text::clip(line, 300));
        }
    }
}

impl Watcher for Reader<'_, '_> {
    fn output(&mut self, stream: Stream, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.also.iter_mut().for_each(|also| also.output(stream, bytes));
            self.take(stream, bytes);
        }
    }

    fn sample(&mut self, processes: &[Process], memory: u64) -> bool {
        self.context.emit(Event::Memory(memory));
        self.also.as_mut().is_some_and(|also| also.sample(processes, memory))
    }
}

/// The causes to name when the output explains nothing.
#[derive(Clone, Copy)]
pub(crate) struct Fallback {
    pub exit: &'static str,
    pub crash: &'static str,
    pub hang: &'static str,
}

impl Step {
    /// Why the step did not succeed, if it did not.
    pub fn failure(&self, fallback: Fallback) -> Option<Failure> {
        let (report, seconds) = (&self.report, self.report.elapsed.as_secs());
        let with_tree =
            |cause: &str| finding(cause).with_evidence(format!("{}\n{}", report.ended, self.excerpt).trim());
        let peak = text::size(report.peak_memory);
        let (status, observed) = match report.ending {
            Ending::Exited(0) => return None,
            Ending::Exited(_) | Ending::Crashed(_) | Ending::Cancelled => return Some(self.explain(fallback).into()),
            Ending::Respawning => (Status::Fail, with_tree("self-respawning-init")),
            Ending::ProcessLimit => (Status::Fail, with_tree("process-limit")),
            Ending::OutputLimit => (Status::Fail, with_tree("output-flood")),
            Ending::Idle => (Status::Fail, with_tree(fallback.hang)),
            Ending::TimedOut => {
                (Status::Inconclusive, with_tree("time-limit").saying(format!("It was still busy after {seconds} s.")))
            }
            Ending::MemoryLimit => (
                Status::Inconclusive,
                with_tree("out-of-memory").saying(format!("It passed its memory limit, at {peak}.")),
            ),
            Ending::KilledForMemory => (
                Status::Inconclusive,
                with_tree("out-of-memory").saying(format!("The system killed it for memory, at {peak}.")),
            ),
        };
        Some(Failure { status, findings: vec![observed] })
    }

    fn explain(&self, fallback: Fallback) -> Vec<Finding> {
        let mut findings = self.diagnosis.clone();
        let (cause, how) = match self.report.ending {
            Ending::Crashed(code) if cfg!(windows) => {
                (fallback.crash, format!("It was ended by exception {code:#010X}."))
            }
            Ending::Crashed(signal) => (fallback.crash, format!("It was ended by signal {signal}.")),
            Ending::Exited(code) => (fallback.exit, format!("It exited with code {code}.")),
            _ => (fallback.exit, String::new()),
        };
        match findings.iter_mut().find(|found| found.is_error()) {
            Some(crash) if crash.cause == "compiler-crash" => {
                *crash =
                    Finding { package: crash.package.take(), ..finding(fallback.crash).with_evidence(&self.excerpt) };
            }
            Some(_) => {}
            None => {
                let first_error = self.excerpt.lines().find(|line| line.contains("ERROR")).unwrap_or_default();
                findings.insert(
                    0,
                    finding(cause).saying(format!("{how} {first_error}").trim()).with_evidence(&self.excerpt),
                );
            }
        }
        findings
    }

    pub fn require_success(&self, fallback: Fallback) -> Result<(), Stop> {
        self.failure(fallback).map_or(Ok(()), |failure| Err(Stop::Failed(failure)))
    }
}
