//! Random bytes follow from a seed. Anyone who knows the build's inputs knows them.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::kernel::{self, number};

static STATE: AtomicU64 = AtomicU64::new(0);

/// The output function of SplitMix64.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// Makes `bytes` part of the seed.
pub fn absorb(bytes: &[u8]) {
    let state = bytes.iter().fold(STATE.load(Relaxed), |state, byte| mix(state ^ u64::from(*byte)));
    STATE.store(state, Relaxed);
}

#[cfg_attr(embedded, unsafe(no_mangle))]
pub unsafe extern "C" fn getrandom(buffer: *mut u8, size: usize, flags: u32) -> isize {
    if !crate::is_active() {
        let arguments = [buffer as usize, size, flags as usize];
        // SAFETY: the arguments are passed on as they came.
        return kernel::as_libc(unsafe { kernel::call(number::GETRANDOM, &arguments) });
    }
    for index in 0..size {
        // SAFETY: the buffer has `size` bytes.
        unsafe { *buffer.add(index) = mix(STATE.fetch_add(1, Relaxed)) as u8 };
    }
    size as isize
}
