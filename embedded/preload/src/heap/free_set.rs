//! Which blocks of one size are free: a bitmap, under two coarser ones that say where it has any.

const WORD: usize = 64;
const FINE_WORDS: usize = CAPACITY / WORD;
pub const CAPACITY: usize = 1 << 27;

/// All zeros make an empty one.
#[repr(C)]
pub struct FreeSet {
    count: usize,
    coarse: [u64; FINE_WORDS / WORD / WORD],
    middle: [u64; FINE_WORDS / WORD],
    fine: [u64; FINE_WORDS],
}

fn set(bits: &mut [u64], index: usize) {
    bits[index / WORD] |= 1 << (index % WORD);
}

/// Returns whether its word has no bit left.
fn clear(bits: &mut [u64], index: usize) -> bool {
    bits[index / WORD] &= !(1 << (index % WORD));
    bits[index / WORD] == 0
}

fn lowest_in(bits: &[u64], word: usize) -> usize {
    word * WORD + bits[word].trailing_zeros() as usize
}

impl FreeSet {
    pub fn insert(&mut self, index: usize) {
        self.count += 1;
        set(&mut self.fine, index);
        set(&mut self.middle, index / WORD);
        set(&mut self.coarse, index / WORD / WORD);
    }

    pub fn contains(&self, index: usize) -> bool {
        self.fine[index / WORD] & (1 << (index % WORD)) != 0
    }

    pub fn take_lowest(&mut self) -> Option<usize> {
        self.count = self.count.checked_sub(1)?;
        let word = self.coarse.iter().position(|bits| *bits != 0)?;
        let index = lowest_in(&self.fine, lowest_in(&self.middle, lowest_in(&self.coarse, word)));
        if clear(&mut self.fine, index) && clear(&mut self.middle, index / WORD) {
            clear(&mut self.coarse, index / WORD / WORD);
        }
        Some(index)
    }
}

#[cfg(test)]
#[test]
fn blocks_come_back_lowest_first_in_whatever_order_they_were_freed() {
    // SAFETY: all zeros make an empty set.
    let mut free = unsafe { Box::<FreeSet>::new_zeroed().assume_init() };
    let mut indices = [CAPACITY - 1, 64, 0, 262_144, 4096, 63, 4097];
    indices.iter().for_each(|index| free.insert(*index));
    assert!(free.contains(4097) && !free.contains(4098));
    indices.sort();
    assert_eq!(core::iter::from_fn(|| free.take_lowest()).collect::<Vec<_>>(), indices);
}
