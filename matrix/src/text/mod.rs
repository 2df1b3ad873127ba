//! Text as editors and shells save it, and as people read it.

#[macro_use]
mod as_text;
pub mod spelling;
pub mod urls;

/// A whole file as UTF-8 with `\n` line ends and no byte order mark.
pub fn decode(bytes: &[u8]) -> String {
    let text = match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => text.into(),
        _ => decode_without_mark(bytes),
    };
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Users' files in UTF-16 with no byte order mark, and in Latin-1, have always opened.
fn decode_without_mark(bytes: &[u8]) -> String {
    let encoding = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => encoding_rs::UTF_16LE,
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => encoding_rs::UTF_16BE,
        _ => {
            let chunks = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).utf8_chunks();
            let decode = |chunk: std::str::Utf8Chunk<'_>| {
                chunk.valid().to_owned() + &encoding_rs::mem::decode_latin1(chunk.invalid())
            };
            return chunks.map(decode).collect();
        }
    };
    encoding.decode(bytes).0.into()
}

/// A byte count for people: `512 B`, `55.2 MB`.
pub fn size(bytes: u64) -> String {
    match bytes {
        ..1_000 => format!("{bytes} B"),
        1_000..1_000_000 => format!("{:.0} kB", bytes as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

/// At most `limit` bytes of `text`, with an ellipsis where it was cut.
pub fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(limit)])
    }
}

/// `word` as one word of a shell command. A Windows path gets `/`, which its shells take too.
pub fn quoted(word: &str) -> String {
    let word = word.replace(std::path::MAIN_SEPARATOR, "/");
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter.quote(&word).expect("every character is allowed").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_saved_form_gives_the_same_text() {
        let windows = "name = \"é\"\r\nx = 1\r\n";
        let le: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let be: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let forms = [
            windows.as_bytes().to_vec(),
            [b"\xef\xbb\xbf", windows.as_bytes()].concat(),
            [b"\xff\xfe", &le[..]].concat(),
            [b"\xfe\xff", &be[..]].concat(),
            le,
            be,
            b"name = \"\xe9\"\nx = 1\n".to_vec(),
        ];
        for form in forms {
            assert_eq!(decode(&form), "name = \"é\"\nx = 1\n");
        }
        assert_eq!(decode(b"\xc3\xa9 # \xe9"), "é # é", "one stray byte spoils no other");
    }
}
