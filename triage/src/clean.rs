//! Takes off what terminals and CI systems add to a log.

use std::sync::LazyLock;

use jlkiln_matrix::text::{self, Encoding};
use regex::bytes::Regex;

/// What stands before the message on a line: timestamps, job names and box drawing.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let stamp = r"\[?(\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?\]?";
    let pattern = format!(
        r"(?-u)^(([^\t\n]{{1,80}}\t){{0,2}}{stamp} ?|##\[\w+\]|#\d+ \d+\.\d+ |[ \t]*\xe2[\x94\x95][\x80-\xbf] ?)+"
    );
    Regex::new(&pattern).expect("a valid pattern")
});

/// The longest stretch that is held back while its line has not ended.
const MAX_HELD: usize = 1 << 16;

/// Turns a stream in any common encoding into UTF-8 without escape sequences, in bounded memory.
#[derive(Default)]
pub struct Cleaner {
    encoding: Option<Encoding>,
    /// Input that cannot be decoded until more comes.
    undecoded: Vec<u8>,
    escape: Escape,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Escape {
    #[default]
    Outside,
    Begun,
    Control,
    /// Such as a window title or a link, with the bytes that it may still run for.
    Command(usize),
}

impl Cleaner {
    /// Appends the clean form of `bytes` to `output`. An empty `bytes` marks the end.
    pub fn push(&mut self, bytes: &[u8], output: &mut Vec<u8>) {
        if self.encoding == Some(Encoding::Utf8) {
            return self.strip(bytes, output);
        }
        self.undecoded.extend_from_slice(bytes);
        if self.encoding.is_none() && (self.undecoded.len() >= 4 || bytes.is_empty()) {
            let (encoding, mark) = text::sniff(&self.undecoded);
            self.encoding = Some(encoding);
            self.undecoded.drain(..mark);
        }
        let Some(encoding) = self.encoding else { return };
        let whole = if encoding == Encoding::Utf8 { self.undecoded.len() } else { self.undecoded.len() & !1 };
        let ready: Vec<u8> = self.undecoded.drain(..whole).collect();
        match encoding {
            Encoding::Utf8 => self.strip(&ready, output),
            _ => self.strip(text::decode_as(encoding, &ready).as_bytes(), output),
        }
    }

    fn strip(&mut self, mut bytes: &[u8], output: &mut Vec<u8>) {
        while let [byte, rest @ ..] = bytes {
            if self.escape == Escape::Outside {
                let end = memchr::memchr(0x1b, bytes).unwrap_or(bytes.len());
                output.extend_from_slice(&bytes[..end]);
                self.escape = if end < bytes.len() { Escape::Begun } else { Escape::Outside };
                bytes = bytes.get(end + 1..).unwrap_or_default();
                continue;
            }
            self.escape = match (self.escape, byte) {
                (Escape::Begun, b'[') | (Escape::Control, 0x20..=0x3f) | (Escape::Begun, b'(') => Escape::Control,
                (Escape::Begun, b']') => Escape::Command(MAX_HELD),
                (Escape::Command(_), 0x1b) => Escape::Begun,
                (Escape::Command(left @ 1..), byte) if !matches!(byte, 7 | b'\n') => Escape::Command(left - 1),
                _ => Escape::Outside,
            };
            bytes = rest;
        }
    }
}

/// Appends `lines` without their prefixes, and with each run of white space as one byte: a line break if
/// the run held one, else a space.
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
