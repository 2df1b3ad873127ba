//! Moving each `CodeInstance` that gets machine code to the end of the objects.
//!
//! That code lies elsewhere at each start. So each start writes to them, and
//! would copy most of the heap's pages if they stayed scattered.

use jlkiln_layout::Layout;
use jlkiln_layout::heap::{OBJECT_ALIGNMENT, OBJECT_PREFIX};

use crate::block::{WORD, word_at};
use crate::stream::{Lists, Stream};
use crate::{Result, Unexpected};

pub struct Gathering {
    /// Where each one lies now, with its prefix.
    starts: Vec<usize>,
    size: usize,
    /// Where the first one goes. The other objects close up before it.
    destination: usize,
}

impl Gathering {
    /// Takes those in which one of the ascending places `written` lies.
    pub fn of_code_instances(
        stream: &Stream<'_>,
        lists: &Lists,
        written: &[usize],
        layout: &Layout,
    ) -> Result<Self> {
        // The pointer to the code is the last field.
        let size = OBJECT_PREFIX + layout.code_instance.specptr + WORD;
        let example = stream.function_entries().find(|entry| *entry > WORD as i64);
        let example = example.ok_or(Unexpected("has no machine code"))? as usize;
        let own_type = word_at(stream.objects, example - WORD)?;

        let mut starts = Vec::new();
        for (index, &tag) in lists.tags.iter().enumerate() {
            if word_at(stream.objects, tag)? != own_type {
                continue;
            }
            let start = tag + WORD - OBJECT_PREFIX;
            let next = lists.tags.get(index + 1).copied().unwrap_or(stream.objects.len());
            let is_aligned = (start | size).is_multiple_of(OBJECT_ALIGNMENT);
            let is_clear = starts.last().is_none_or(|last| last + size <= start);
            if !(is_aligned && is_clear && (start + size..=start + size + WORD).contains(&next)) {
                return Err(Unexpected("has a `CodeInstance` of another size"));
            }
            let first_within = written.get(written.partition_point(|place| *place < start));
            if first_within.is_some_and(|place| *place < start + size) {
                starts.push(start);
            }
        }
        let others = stream.objects.len() - starts.len() * size;
        Ok(Self { starts, size, destination: others.next_multiple_of(OBJECT_ALIGNMENT) })
    }

    /// Where `offset` goes. The end of another object stays its end, though a `CodeInstance` may
    /// begin there.
    pub fn place(&self, offset: usize) -> usize {
        let begun = self.starts.partition_point(|start| *start < offset);
        match begun.checked_sub(1).map(|last| (last, offset - self.starts[last])) {
            Some((last, within)) if within < self.size => {
                self.destination + last * self.size + within
            }
            _ => offset - begun * self.size,
        }
    }

    /// The start and the end of them all, once they are moved.
    pub fn bounds(&self) -> [usize; 2] {
        [self.destination, self.destination + self.starts.len() * self.size]
    }

    pub fn sorted_places(&self, offsets: &[usize]) -> Vec<usize> {
        let mut places: Vec<usize> = offsets.iter().map(|offset| self.place(*offset)).collect();
        places.sort();
        places
    }

    /// `objects`, each in its new place.
    pub fn arrange(&self, objects: &[u8]) -> Vec<u8> {
        let mut arranged = Vec::with_capacity(objects.len() + OBJECT_ALIGNMENT);
        let mut copied = 0;
        for &start in &self.starts {
            arranged.extend_from_slice(&objects[copied..start]);
            copied = start + self.size;
        }
        arranged.extend_from_slice(&objects[copied..]);
        arranged.resize(self.destination, 0);
        for &start in &self.starts {
            arranged.extend_from_slice(&objects[start..start + self.size]);
        }
        arranged
    }
}
