//! Takes off what terminals and CI systems add to a log.

use std::sync::LazyLock;

use anstream::adapter::StripBytes;
use encoding_rs::{Decoder, UTF_8};
use regex::bytes::Regex;

/// What stands before the message on a line: timestamps, job names and box drawing.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let stamp = r"\[?(\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?\]?";
    let pattern = format!(
        r"(?-u)^(([^\t\n]{{1,80}}\t){{0,2}}{stamp} ?|##\[\w+\]|#\d+ \d+\.\d+ |[ \t]*\xe2[\x94\x95][\x80-\xbf] ?)+"
    );
    Regex::new(&pattern).expect("a valid pattern")
});

/// Turns a stream into UTF-8 without escape sequences, in bounded memory. A byte order mark at its
/// start says if it is UTF-16.
pub struct Cleaner {
    decoder: Decoder,
    stripper: StripBytes,
}

impl Default for Cleaner {
    fn default() -> Self {
        Self { decoder: UTF_8.new_decoder(), stripper: StripBytes::new() }
    }
}

impl Cleaner {
    /// Appends the clean form of `bytes` to `output`.
    pub fn push(&mut self, bytes: &[u8], output: &mut Vec<u8>) {
        let room = self.decoder.max_utf8_buffer_length(bytes.len());
        let mut text = String::with_capacity(room.expect("the bytes fit in memory"));
        let _ = self.decoder.decode_to_string(bytes, &mut text, false);
        // A log that was copied from a web page has no-break spaces.
        if !text.is_ascii() {
            text = text.replace(['\u{a0}', '\u{2007}', '\u{202f}'], " ");
        }
        for line in text.split_inclusive('\n') {
            for piece in self.stripper.strip_next(line.trim_end_matches('\n').as_bytes()) {
                output.extend_from_slice(piece);
            }
            // An escape sequence that was cut off must not swallow the rest of the log.
            if line.ends_with('\n') {
                self.stripper = StripBytes::new();
                output.push(b'\n');
            }
        }
    }
}

/// Appends `lines` without their prefixes, and with each run of white space as one byte: a line
/// break if the run held one, else a space.
pub(crate) fn flatten(lines: &[u8], output: &mut Vec<u8>) {
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', lines).chain([lines.len()]) {
        let mut line = &lines[start..end];
        start = end + 1;
        let first = line.trim_ascii_start().first();
        if first.is_some_and(|first| matches!(first, b'0'..=b'9' | b'[' | b'#' | 0xe2))
            || memchr::memchr(b'\t', line).is_some()
        {
            line = &line[PREFIX.find(line).map_or(0, |prefix| prefix.end())..];
        }
        let before = output.len();
        let mut blank = true;
        output.extend(line.trim_ascii().iter().filter_map(|&byte| {
            let was_blank = std::mem::replace(&mut blank, byte == b' ' || byte == b'\t');
            if blank { (!was_blank).then_some(b' ') } else { Some(byte) }
        }));
        if output.len() > before {
            output.push(b'\n');
        }
    }
}
