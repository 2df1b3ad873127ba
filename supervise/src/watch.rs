//! The loop that watches a tree, and decides when it has gone wrong.

use std::collections::HashSet;
use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use crate::process::{self, Process};
use crate::system::Tree;
use crate::{Cancel, Ending, Limits, Report, Stream, Watcher};

/// A program, its workers and their helpers are three generations. A fourth is a chain.
const CHAIN: usize = 4;
/// How long the rest of a tree gets to follow its first process out.
const GRACE: Duration = Duration::from_secs(3);
/// For so long after it starts, or closes its streams, a tree is watched closely. That is longer on
/// Windows, where only samples show which libraries a short program loads.
const CLOSE_WATCH: Duration = Duration::from_millis(if cfg!(windows) { 2000 } else { 250 });

/// Runs `command` with no input until its whole tree is gone.
pub fn run(
    mut command: Command,
    limits: &Limits,
    cancel: &Cancel,
    watcher: &mut dyn Watcher,
) -> io::Result<Report> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut tree = Tree::spawn(command)?;
    let (sender, chunks) = mpsc::sync_channel(16);
    forward(tree.child.stdout.take(), Stream::Out, sender.clone());
    forward(tree.child.stderr.take(), Stream::Err, sender);
    let started = Instant::now();
    let mut watch = Watch {
        limits,
        watcher,
        chunks,
        started,
        streams_closed: None,
        output: 0,
        peak_memory: 0,
        active: (started, Duration::ZERO),
        root: None,
        late_copies: HashSet::new(),
        generations: 0,
    };
    let (ending, left) = loop {
        let processes = tree.processes();
        let memory = process::memory(&processes);
        watch.peak_memory = watch.peak_memory.max(memory);
        let urgent = watch.watcher.sample(&processes, memory);
        let gone = tree.is_gone();
        if watch.root.is_none() {
            watch.root = tree.root_ending().map(|ending| (ending, Instant::now()));
        }
        match (watch.verdict(&processes, memory), watch.root) {
            _ if cancel.is_requested() => break (Ending::Cancelled, processes),
            (Some(ending), _) => break (ending, processes),
            (None, Some((ending, _))) if gone => break (ending, Vec::new()),
            (None, Some((ending, at))) if at.elapsed() > GRACE => break (ending, processes),
            _ => {}
        }
        let is_starting_or_ending =
            watch.root.is_some() || watch.streams_closed.unwrap_or(started).elapsed() < CLOSE_WATCH;
        let crowded = processes
            .iter()
            .filter(|p| limits.respawner.is_some_and(|name| p.name == name))
            .count()
            > 1;
        watch.relay(Duration::from_millis(if is_starting_or_ending {
            10
        } else if urgent || crowded {
            30
        } else {
            100
        }));
    };
    let elapsed = watch.root.map_or_else(|| started.elapsed(), |(_, at)| at - started);
    if matches!(ending, Ending::Idle | Ending::TimedOut) {
        let tracers = left.iter().filter(|p| limits.backtracer.is_some_and(|name| p.name == name));
        let expected = tracers.filter(|process| tree.request_backtrace(process)).count();
        let asked = Instant::now();
        while expected > 0 && !tree.is_gone() && asked.elapsed() < GRACE {
            watch.relay(Duration::from_millis(20));
        }
    }
    tree.kill();
    while let Ok((stream, bytes)) = watch.chunks.recv_timeout(GRACE) {
        watch.take(stream, &bytes);
    }
    let flooded = matches!(ending, Ending::Exited(_)) && watch.output > limits.output;
    let ending = if flooded { Ending::OutputLimit } else { ending };
    Ok(Report { ending, elapsed, peak_memory: watch.peak_memory, ended: process::draw(&left) })
}

fn forward(
    pipe: Option<impl Read + Send + 'static>,
    stream: Stream,
    sender: SyncSender<(Stream, Vec<u8>)>,
) {
    let Some(mut pipe) = pipe else { return };
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        loop {
            match pipe.read(&mut buffer) {
                Ok(count @ 1..) if sender.send((stream, buffer[..count].to_vec())).is_ok() => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return,
            }
        }
    });
}

struct Watch<'a> {
    limits: &'a Limits,
    watcher: &'a mut dyn Watcher,
    chunks: Receiver<(Stream, Vec<u8>)>,
    started: Instant,
    /// When the last process let go of the streams, which most often means that all have ended.
    streams_closed: Option<Instant>,
    output: u64,
    peak_memory: u64,
    /// When the tree last made progress, and the processor time that it had used by then.
    active: (Instant, Duration),
    root: Option<(Ending, Instant)>,
    /// The copies seen since the first process exited, and how many times new ones appeared.
    late_copies: HashSet<u32>,
    generations: usize,
}

impl Watch<'_> {
    /// Passes output on for `period`, or until the streams close.
    fn relay(&mut self, period: Duration) {
        let until = Instant::now() + period;
        while self.output <= self.limits.output
            && let Some(left) = until.checked_duration_since(Instant::now())
        {
            match self.chunks.recv_timeout(left) {
                Ok((stream, bytes)) => self.take(stream, &bytes),
                Err(RecvTimeoutError::Timeout) => return,
                Err(RecvTimeoutError::Disconnected) if self.streams_closed.is_none() => {
                    self.streams_closed = Some(Instant::now());
                    return;
                }
                Err(RecvTimeoutError::Disconnected) => return std::thread::sleep(left),
            }
        }
    }

    fn take(&mut self, stream: Stream, bytes: &[u8]) {
        let room = self.limits.output.saturating_sub(self.output).min(bytes.len() as u64);
        self.watcher.output(stream, &bytes[..room as usize]);
        self.output += bytes.len() as u64;
        if self.limits.output_is_progress {
            self.active.0 = Instant::now();
        }
    }

    fn verdict(&mut self, processes: &[Process], memory: u64) -> Option<Ending> {
        let used: Duration = processes.iter().map(|process| process.processor_time).sum();
        // An idle Julia still wakes now and then, so progress means more than a fiftieth of a core.
        if used.abs_diff(self.active.1)
            > (self.active.0.elapsed() / 50).max(Duration::from_millis(20))
        {
            self.active = (Instant::now(), used);
        }
        let running = self.root.is_none();
        let limits = self.limits;
        [
            (self.is_respawning(processes), Ending::Respawning),
            (processes.len() > limits.processes, Ending::ProcessLimit),
            (memory > limits.memory, Ending::MemoryLimit),
            (self.output > limits.output, Ending::OutputLimit),
            (
                running && limits.idle.is_some_and(|idle| self.active.0.elapsed() > idle),
                Ending::Idle,
            ),
            (running && self.started.elapsed() > limits.time, self.at_time_limit()),
        ]
        .into_iter()
        .find_map(|(holds, ending)| holds.then_some(ending))
    }

    /// A time limit that is shorter than the idle limit must still tell a hang from slow work.
    fn at_time_limit(&self) -> Ending {
        let mostly_idle =
            self.limits.idle.is_some() && self.active.0.elapsed() > self.limits.time / 2;
        if mostly_idle { Ending::Idle } else { Ending::TimedOut }
    }

    /// A chain is either nested, or a relay in which each copy starts the next and leaves.
    fn is_respawning(&mut self, processes: &[Process]) -> bool {
        let Some(program) = self.limits.respawner else { return false };
        let copies: Vec<u32> =
            processes.iter().filter(|p| process::is_copy(p, program)).map(|p| p.id).collect();
        if self.root.is_some() && copies.iter().any(|id| !self.late_copies.contains(id)) {
            self.generations += 1;
            self.late_copies.extend(&copies);
        }
        self.generations >= CHAIN - 1
            || (copies.len() >= CHAIN && process::longest_chain(processes, program) >= CHAIN)
    }
}
