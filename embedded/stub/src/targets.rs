//! Choosing among the CPU targets that a donor was compiled for.

use crate::{julia, libc};

/// One entry of an image's list of targets.
struct Target<'a> {
    bytes: &'a [u8],
    feature_count: u32,
}

/// # Safety `at` must point to an entry: flags, the number of words of features, the enabled and
/// the disabled features, and two strings that each begin with their length.
unsafe fn read<'a>(at: *const u8) -> Target<'a> {
    // SAFETY: every offset stays inside the entry.
    let number = |offset: usize| unsafe { at.add(offset).cast::<u32>().read_unaligned() };
    let feature_words = number(4) as usize;
    let feature_count = (0..feature_words).map(|word| number(8 + 4 * word).count_ones()).sum();
    let name = 8 + 8 * feature_words;
    let other_features = name + 4 + number(name) as usize;
    let end = other_features + 4 + number(other_features) as usize;
    // SAFETY: that is where the entry ends.
    Target { bytes: unsafe { core::slice::from_raw_parts(at, end) }, feature_count }
}

/// Julia judges whole lists, so it is shown a list of one.
fn julia_accepts(target: &Target<'_>) -> bool {
    let list = libc::allocate::<u8>(4 + target.bytes.len());
    list[..4].copy_from_slice(&1_u32.to_le_bytes());
    list[4..].copy_from_slice(target.bytes);
    // SAFETY: the list is well formed.
    unsafe { julia::ijl_check_pkgimage_clones(list.as_ptr()) == julia::jl_nothing }
}

/// The number of the target with the most features, among those that this process can run.
///
/// # Safety
/// `list` must point to an image's list of targets: a count, and then the entries.
pub unsafe fn best(list: *const u8) -> Option<usize> {
    // SAFETY: the caller vouches for the list.
    unsafe { richest(list, julia_accepts) }
}

unsafe fn richest(list: *const u8, is_usable: impl Fn(&Target<'_>) -> bool) -> Option<usize> {
    let mut best: Option<(u32, usize)> = None;
    // SAFETY: the list has as many entries as its count says, one after the other.
    unsafe {
        let count = list.cast::<u32>().read_unaligned() as usize;
        let mut next = list.add(4);
        for number in 0..count {
            let target = read(next);
            next = target.bytes.as_ptr_range().end;
            if is_usable(&target) {
                best = best.max(Some((target.feature_count, number)));
            }
        }
    }
    best.map(|(_, number)| number)
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;

    fn list(targets: &[(&str, u32)]) -> Vec<u8> {
        let mut bytes = Vec::from((targets.len() as u32).to_le_bytes());
        for (name, features) in targets {
            let numbers = [0, 1, *features, u32::MAX, name.len() as u32];
            bytes.extend(numbers.into_iter().flat_map(u32::to_le_bytes));
            bytes.extend(name.bytes().chain([0; 4]));
        }
        bytes
    }

    #[test]
    fn the_usable_target_with_the_most_features_wins() {
        let list = list(&[("generic", 0b1), ("haswell", 0b1111), ("sandybridge", 0b11)]);
        // SAFETY: the list is well formed.
        let best =
            |limit| unsafe { richest(list.as_ptr(), |target| target.feature_count <= limit) };
        assert_eq!([best(0), best(1), best(3), best(4)], [None, Some(0), Some(2), Some(1)]);
    }
}
