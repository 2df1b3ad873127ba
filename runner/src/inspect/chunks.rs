//! Searching a file of any size in bounded memory.

use std::io::{self, Read};

const CHUNK: u64 = 1 << 20;

/// Calls `visit` with each piece of `reader` and its offset. A piece repeats the last `overlap`
/// bytes of the one before, so that every match of up to that length is whole in some piece.
pub fn for_each(
    mut reader: impl Read,
    overlap: usize,
    mut visit: impl FnMut(u64, &[u8]),
) -> io::Result<()> {
    let mut offset = 0;
    let mut buffer = Vec::new();
    while reader.by_ref().take(CHUNK).read_to_end(&mut buffer)? > 0 {
        visit(offset, &buffer);
        let spent = buffer.len().saturating_sub(overlap);
        buffer.drain(..spent);
        offset += spent as u64;
    }
    Ok(())
}
