//! The one log of all of a job's processes.

use std::collections::VecDeque;

use crate::{Context, Event};

/// A log keeps this much from its start, and as much from its end.
const KEPT: usize = 2 << 20;

#[derive(Default)]
pub(crate) struct JobLog {
    head: String,
    tail: VecDeque<String>,
    tail_size: usize,
    omitted_lines: u64,
    /// The most that any of the job's process trees held.
    pub peak_memory: u64,
}

/// What a line takes in the tail. Without the second part, a flood of short lines would be free.
fn cost(line: &str) -> usize {
    line.len() + size_of::<String>()
}

impl JobLog {
    pub fn line(&mut self, line: &str) {
        if self.head.len() < KEPT {
            self.head.extend([line, "\n"]);
            return;
        }
        self.tail_size += cost(line);
        self.tail.push_back(line.into());
        while self.tail_size > KEPT
            && let Some(oldest) = self.tail.pop_front()
        {
            self.tail_size -= cost(&oldest);
            self.omitted_lines += 1;
        }
    }

    pub fn phase(&mut self, context: &Context, name: &str) {
        self.line(&format!("== {name}"));
        context.emit(Event::Phase(name));
    }

    pub fn text(&self) -> String {
        let mut text = self.head.clone();
        if self.omitted_lines > 0 {
            text += &format!("[{} lines left out]\n", self.omitted_lines);
        }
        for line in &self.tail {
            text.extend([line, "\n"]);
        }
        text
    }
}
