//! Real heaps are tried in `cli/tests/it/prelinked.rs`. This one is made up, and small enough to read.

use jlkiln_layout::heap::{KIND_SHIFT, RUNTIME_REFERENCE, SYMBOL_REFERENCE};

use super::*;
use crate::block::word_at;

const TYPE: usize = 16;
const INSTANCE: usize = 96;
const LAST: usize = 240;
const FUNCTION: u64 = 4 << KIND_SHIFT | 1;

fn layout() -> &'static Layout {
    Layout::of((1, 12)).unwrap()
}

/// A type of itself, a `CodeInstance`, and an object that refers to that, to `nothing` and to `:kiln`.
fn heap() -> Vec<u8> {
    let mut objects = vec![0; LAST + 24];
    let tags = [(TYPE - 8, TYPE as u64), (INSTANCE - 8, TYPE as u64 + 16), (LAST - 8, TYPE as u64)];
    let pointers = [
        (INSTANCE, LAST as u64),
        (INSTANCE + 112, FUNCTION),
        (LAST, INSTANCE as u64),
        (LAST + 8, RUNTIME_REFERENCE << KIND_SHIFT | 1),
        (LAST + 16, SYMBOL_REFERENCE << KIND_SHIFT),
    ];
    for (offset, word) in tags.iter().chain(&pointers) {
        objects[*offset..offset + 8].copy_from_slice(&word.to_le_bytes());
    }
    let lists = Lists {
        tags: tags.map(|(offset, _)| offset).into(),
        pointers: pointers.map(|(offset, _)| offset).into(),
        modules: vec![LAST],
        ..Lists::default()
    };
    let stream = Stream {
        objects: &objects,
        constants: &[],
        symbols: b"\x04\0\0\0kiln\0",
        lists: &lists.bytes(),
        slots: &[],
        functions: &(INSTANCE as u64).to_le_bytes(),
        roots: &(LAST as u64).to_le_bytes(),
        counters: &[0; 40],
    };
    let mut block = Block::new(0, 0);
    stream.write(&mut block, layout());
    block.bytes()[HEAP_OFFSET..].into()
}

#[test]
fn only_what_depends_on_the_process_is_left_for_julia() {
    let Prelinked { block, heap } = prelink(&heap(), layout()).unwrap();
    let word = |offset: usize| word_at(&block, offset).unwrap() as usize;
    let follow = |offset: usize| word(offset) - word(0);
    let stream = Stream::read(&block[heap.clone()], layout()).unwrap();
    let lists = Lists::read(stream.lists, stream.objects.len()).unwrap();

    let last = word_at(stream.roots, 0).unwrap() as usize;
    let instance = word_at(stream.functions, 0).unwrap() as usize;
    assert_eq!((last, instance), (LAST - 144, 144), "the `CodeInstance` now comes last");
    assert_eq!((lists.tags, lists.pointers), (vec![], vec![instance + 112]));
    assert_eq!(lists.modules, [last]);

    let (last, instance) = (heap.start + last, heap.start + instance);
    assert_eq!((follow(instance), follow(last)), (last, instance));
    assert_eq!(follow(last - 8), heap.start + TYPE + 6);
    assert_eq!(follow(last + 8), word(24), "it is the header's `nothing`");
    assert!(block[follow(last + 16) + 24..].starts_with(b"kiln\0"));
    assert_eq!(word(16), checksum(&block[heap]));

    let is_pointer = |offset: usize| block[word(56) + offset / 64] >> (offset / 8 % 8) & 1 == 1;
    let count = (0..word(56)).step_by(8).filter(|offset| is_pointer(*offset)).count();
    assert!(is_pointer(last) && count == 7, "three tags and four pointers, not {count}");
}

#[test]
fn the_borrowed_code_is_found_between_its_two_marks() {
    let mark = SYMBOL_REFERENCE << KIND_SHIFT;
    // The first mark is in some other object, after a word that could be a length.
    let words = [0, 3, mark, 800, 808, 4, mark, 960, 480, mark];
    let objects = words.map(u64::to_le_bytes).concat();
    let heap = heap();
    let stream = Stream {
        objects: &objects,
        symbols: b"\x10\0\0\0#jlkiln_borrowed\0",
        functions: &[],
        ..Stream::read(&heap, layout()).unwrap()
    };
    let lists = Lists { pointers: vec![16, 48, 72], ..Lists::default() };
    assert_eq!(written::places(&stream, &lists).unwrap(), [480, 960]);
}

#[test]
fn a_damaged_heap_is_refused_or_read_but_never_panics() {
    let heap = heap();
    for index in 0..heap.len() {
        assert!(index + 8 >= heap.len() || prelink(&heap[..index], layout()).is_err());
        for byte in [0, 1, 0x7f, 0xff] {
            let mut damaged = heap.clone();
            damaged[index] = byte;
            let _ = prelink(&damaged, layout());
        }
    }
}

#[test]
fn a_symbol_has_the_hash_that_julia_gives_it() {
    assert_eq!(runtime_objects::symbol_hash(b"kiln"), 0x446b_2df7_1ae2_34e8);
}
