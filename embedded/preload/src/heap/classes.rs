//! The sizes that blocks come in: steps of 16 bytes up to 1024, and then four to each doubling.

pub const COUNT: usize = 192;
/// The largest size that has a class.
pub const MAX_SIZE: usize = 1 << 37;
const EVEN_STEPS: usize = 64;

pub fn class_of(size: usize) -> usize {
    let last_byte = size.max(1) - 1;
    if last_byte < 1024 {
        return last_byte / 16;
    }
    let doublings = last_byte.ilog2() as usize - 10;
    let quarter = (last_byte >> (last_byte.ilog2() - 2)) & 3;
    EVEN_STEPS + doublings * 4 + quarter
}

pub fn size_of_class(class: usize) -> usize {
    match class.checked_sub(EVEN_STEPS) {
        None => (class + 1) * 16,
        Some(step) => (5 + step % 4) << (8 + step / 4),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_gets_the_smallest_class_that_holds_it() {
        for class in 0..=class_of(MAX_SIZE) {
            assert_eq!(class_of(size_of_class(class)), class);
            assert_eq!(class_of(size_of_class(class) + 1), class + 1);
        }
        assert!(class_of(MAX_SIZE) < COUNT);
    }

    #[test]
    fn a_multiple_of_an_alignment_gets_a_class_that_is_one_too() {
        for alignment in (4..=12).map(|bits| 1 << bits) {
            for size in (1..1000).map(|count| count * alignment) {
                assert!(size_of_class(class_of(size)).is_multiple_of(alignment), "{size}");
            }
        }
    }
}
