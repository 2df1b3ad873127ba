//! The places in the heap that each start writes to. To miss one only costs the copy of a page.

use jlkiln_layout::heap::{BORROWED_MARK, KIND_SHIFT, SYMBOL_REFERENCE};

use crate::Result;
use crate::block::{WORD, word_at};
use crate::relocating::late_pointers;
use crate::stream::{Lists, Stream};

/// In ascending order. A place is the start of a `CodeInstance`, or a field of any object.
pub fn places(stream: &Stream<'_>, lists: &Lists) -> Result<Vec<usize>> {
    let with_own_code = stream.function_entries().map(|entry| entry.max(!entry) as usize);
    let mut places = late_pointers(stream, lists)?;
    places.extend(with_own_code.chain(borrowed(stream, lists)?));
    places.sort();
    Ok(places)
}

/// The `CodeInstance`s to which the stub gives a donor's code. A whole image has none.
fn borrowed(stream: &Stream<'_>, lists: &Lists) -> Result<Vec<usize>> {
    let Some(index) = stream.symbol_names()?.iter().position(|name| *name == BORROWED_MARK) else {
        return Ok(Vec::new());
    };
    let mark = (SYMBOL_REFERENCE << KIND_SHIFT | index as u64).to_le_bytes();
    let items_at = |first: usize| {
        let rest: &[[u8; WORD]] = stream.objects.get(first..)?.as_chunks().0;
        if rest.first() != Some(&mark) {
            return None;
        }
        let length = word_at(stream.objects, first - WORD).ok()?;
        let [_, items @ .., last] = rest.get(..length as usize)? else { return None };
        (*last == mark).then_some(items)
    };
    let items = lists.pointers.iter().find_map(|&offset| items_at(offset)).unwrap_or_default();
    Ok(items.iter().map(|word| u64::from_le_bytes(*word) as usize).collect())
}
