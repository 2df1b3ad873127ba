//! Random bytes follow from a seed, by ChaCha20. Without the seed, no part of the stream gives away
//! another.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::kernel::{self, number};

type Key = [u32; 8];

/// "expand 32-byte k".
const CONSTANTS: [u32; 4] = [0x6170_7865, 0x3320_646e, 0x7962_2d32, 0x6b20_6574];
/// The four columns of the state, and then its four diagonals.
const QUARTERS: [[usize; 4]; 8] = [
    [0, 4, 8, 12],
    [1, 5, 9, 13],
    [2, 6, 10, 14],
    [3, 7, 11, 15],
    [0, 5, 10, 15],
    [1, 6, 11, 12],
    [2, 7, 8, 13],
    [3, 4, 9, 14],
];

static KEY: [AtomicU32; 8] = [const { AtomicU32::new(0) }; 8];
static BLOCKS_GIVEN: AtomicU64 = AtomicU64::new(0);

/// The block function of RFC 8439, with its counter and nonce as one number.
fn block(key: Key, position: u128) -> [u32; 16] {
    let input: [u32; 16] = core::array::from_fn(|word| match word {
        0..4 => CONSTANTS[word],
        4..12 => key[word - 4],
        _ => (position >> (32 * (word - 12))) as u32,
    });
    let mut state = input;
    for _ in 0..10 {
        for [a, b, c, d] in QUARTERS {
            for (sum, added, mixed, bits) in
                [(a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)]
            {
                state[sum] = state[sum].wrapping_add(state[added]);
                state[mixed] = (state[mixed] ^ state[sum]).rotate_left(bits);
            }
        }
    }
    core::array::from_fn(|word| state[word].wrapping_add(input[word]))
}

fn key() -> Key {
    KEY.each_ref().map(|word| word.load(Relaxed))
}

/// Makes `bytes` part of the seed. It goes byte by byte, so it does not matter how a text is cut up.
pub fn absorb(bytes: &[u8]) {
    // No block of the stream has a position this high.
    const REKEYING: u128 = 1 << 127;
    for byte in bytes {
        let next = block(key(), REKEYING | u128::from(*byte));
        KEY.iter().zip(next).for_each(|(word, value)| word.store(value, Relaxed));
    }
}

#[cfg_attr(embedded, unsafe(no_mangle))]
pub unsafe extern "C" fn getrandom(buffer: *mut u8, size: usize, flags: u32) -> isize {
    if !crate::is_active() {
        let arguments = [buffer as usize, size, flags as usize];
        // SAFETY: the arguments are passed on as they came.
        return kernel::as_libc(unsafe { kernel::call(number::GETRANDOM, &arguments) });
    }
    let blocks =
        core::iter::repeat_with(|| block(key(), BLOCKS_GIVEN.fetch_add(1, Relaxed).into()));
    for (index, byte) in blocks.flatten().flat_map(u32::to_le_bytes).take(size).enumerate() {
        // SAFETY: the buffer has `size` bytes.
        unsafe { *buffer.add(index) = byte };
    }
    size as isize
}

#[cfg(test)]
#[test]
fn the_block_function_gives_the_example_of_rfc_8439() {
    let key = core::array::from_fn(|word| 0x0302_0100 + 0x0404_0404 * word as u32);
    let words = block(key, 0x4a00_0000_0900_0000_0000_0001);
    assert_eq!(words[..2], [0xe4e7_f110, 0x1559_3bd1]);
    assert_eq!(words[14..], [0xe883_d0cb, 0x4e3c_50a2]);
}
