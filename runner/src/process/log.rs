//! The one log of all of a job's processes, and the warnings for its record.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use jlkiln_matrix::Finding;

use super::Stop;
use crate::{Context, Event};

/// A log keeps this much from its start, and as much from its end.
const KEPT: usize = 2 << 20;

#[derive(Default)]
pub struct JobLog(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    head: String,
    tail: VecDeque<String>,
    tail_size: usize,
    omitted: u64,
    peak_memory: u64,
    warnings: Vec<Finding>,
}

/// What a line takes in the tail. Without the second part, a flood of short lines would be free.
fn cost(line: &str) -> usize {
    line.len() + size_of::<String>()
}

impl JobLog {
    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn line(&self, line: &str) {
        let mut entries = self.entries();
        if entries.head.len() < KEPT {
            entries.head.extend([line, "\n"]);
            return;
        }
        entries.tail_size += cost(line);
        entries.tail.push_back(line.into());
        while entries.tail_size > KEPT
            && let Some(oldest) = entries.tail.pop_front()
        {
            entries.tail_size -= cost(&oldest);
            entries.omitted += 1;
        }
    }

    pub fn phase(&self, context: &Context, name: &str) {
        self.line(&format!("== {name}"));
        context.emit(Event::Phase(name));
    }

    pub fn text(&self) -> String {
        let entries = self.entries();
        let mut text = entries.head.clone();
        if entries.omitted > 0 {
            text += &format!("[{} lines left out]\n", entries.omitted);
        }
        for line in &entries.tail {
            text.extend([line, "\n"]);
        }
        text
    }

    /// Keeps what is worth saying, whether or not the job passes.
    pub fn add_warning(&self, warning: Finding) {
        self.entries().warnings.push(warning);
    }

    /// Stops the job if any of `findings` is an error, and otherwise keeps them as warnings.
    pub fn add_findings(&self, findings: impl IntoIterator<Item = Finding>) -> Result<(), Stop> {
        let findings: Vec<Finding> = findings.into_iter().collect();
        if findings.iter().any(Finding::is_error) {
            return Err(Stop::Failed(findings.into()));
        }
        self.entries().warnings.extend(findings);
        Ok(())
    }

    pub fn warnings(&self) -> Vec<Finding> {
        self.entries().warnings.clone()
    }

    /// The most that any of the job's process trees held, in bytes.
    pub fn peak_memory(&self) -> u64 {
        self.entries().peak_memory
    }

    pub(super) fn note_memory(&self, bytes: u64) {
        let mut entries = self.entries();
        entries.peak_memory = entries.peak_memory.max(bytes);
    }
}
