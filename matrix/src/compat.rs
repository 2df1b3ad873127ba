//! What only earlier releases need. Each of their names is re-exported, hidden, at the path that it
//! had.

pub mod order {
    pub use crate::order::{BuildDecision as Build, BuildItem as Lot, CheckItem as Slot};
}

pub mod runners {
    pub use crate::runners::RunnerJob as Entry;
}

pub mod text {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Encoding {
        Utf8,
        Utf16Le,
        Utf16Be,
    }

    /// The encoding of a file that starts with `head`, and the length of its byte order mark.
    pub fn sniff(head: &[u8]) -> (Encoding, usize) {
        match head {
            [0xef, 0xbb, 0xbf, ..] => (Encoding::Utf8, 3),
            [0xff, 0xfe, ..] => (Encoding::Utf16Le, 2),
            [0xfe, 0xff, ..] => (Encoding::Utf16Be, 2),
            [1..=255, 0, 1..=255, 0, ..] => (Encoding::Utf16Le, 0),
            [0, 1..=255, 0, 1..=255, ..] => (Encoding::Utf16Be, 0),
            _ => (Encoding::Utf8, 0),
        }
    }

    /// `bytes` hold no byte order mark. Those that are not UTF-8 are read as Latin-1.
    pub fn decode_as(encoding: Encoding, bytes: &[u8]) -> String {
        let utf16 = match encoding {
            Encoding::Utf16Le => encoding_rs::UTF_16LE,
            Encoding::Utf16Be => encoding_rs::UTF_16BE,
            Encoding::Utf8 => {
                let decode = |chunk: std::str::Utf8Chunk<'_>| {
                    chunk.valid().to_owned() + &encoding_rs::mem::decode_latin1(chunk.invalid())
                };
                return bytes.utf8_chunks().map(decode).collect();
            }
        };
        utf16.decode_without_bom_handling(bytes).0.into()
    }
}

/// The first release also read Latin-1, and UTF-16 with no byte order mark. Such files still open.
pub(crate) fn decode_as_first_release(bytes: &[u8]) -> String {
    let (encoding, mark) = text::sniff(bytes);
    text::decode_as(encoding, &bytes[mark..])
}
