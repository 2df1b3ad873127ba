//! The `precompile` statements of a trace.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use fs_err as fs;

/// Sorted, and each once, so that a trace is the same in whichever order tasks ran.
#[derive(Default)]
pub(super) struct Statements(BTreeSet<Vec<u8>>);

impl Statements {
    /// Adds the lines of `text`, but for those that start in a range of `left_out`.
    pub fn add(&mut self, text: &[u8], left_out: &[(usize, usize)]) {
        let mut offset = 0;
        for line in text.split(|byte| *byte == b'\n') {
            let is_left_out = left_out.iter().any(|(start, end)| (*start..*end).contains(&offset));
            if !is_left_out && !line.is_empty() {
                self.0.insert([line, b"\n"].concat());
            }
            offset += line.len() + 1;
        }
    }

    pub fn write(self, file: &Path) -> io::Result<()> {
        fs::write(file, self.into_bytes())
    }

    fn into_bytes(self) -> Vec<u8> {
        Vec::from_iter(self.0).concat()
    }
}

#[cfg(test)]
#[test]
fn a_trace_keeps_what_ran_after_the_kernels_were_written_down() {
    let mut statements = Statements::default();
    statements.add(b"workload\ncapture\nat exit\nworkload\n", &[(9, 17)]);
    statements.add(b"with no line end", &[]);
    assert_eq!(statements.into_bytes(), b"at exit\nwith no line end\nworkload\n");
}
