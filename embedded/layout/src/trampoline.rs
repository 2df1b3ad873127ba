//! Each function that libjulia exports is a trampoline: `mov variable(%rip), %r11; jmp *%r11`. Whoever
//! changes the variable gets the calls.

use core::ffi::c_void;

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Trampoline {
    /// `endbr64`, which some builds put first.
    prefix: [u8; 4],
    /// The `mov`. The variable's 32-bit offset from the next instruction follows it.
    load: [u8; 3],
}

pub(crate) const TRAMPOLINE: Trampoline =
    Trampoline { prefix: [0xf3, 0x0f, 0x1e, 0xfa], load: [0x4c, 0x8b, 0x1d] };

/// The variable through which `function` jumps to its code, if it is a trampoline.
///
/// # Safety
/// `function` must be one that libjulia exports.
pub unsafe fn jump_variable(function: *const c_void) -> Option<*mut *const c_void> {
    // SAFETY: a trampoline is at least that long.
    let offset = variable_offset(unsafe { &*function.cast::<[u8; 11]>() })?;
    Some(function.wrapping_byte_offset(offset) as *mut *const c_void)
}

/// How far from the start of `code` its variable lies, if it is a trampoline.
fn variable_offset(code: &[u8]) -> Option<isize> {
    let load = code.strip_prefix(&TRAMPOLINE.prefix).unwrap_or(code);
    let (offset, rest) = load.strip_prefix(&TRAMPOLINE.load)?.split_first_chunk()?;
    let next_instruction = code.len() - rest.len();
    Some(next_instruction as isize + i32::from_le_bytes(*offset) as isize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trampoline_is_read_with_or_without_its_prefix() {
        let plain = [0x4c, 0x8b, 0x1d, 0x10, 0, 0, 0, 0x41, 0xff, 0xe3, 0x0f];
        let guarded = [0xf3, 0x0f, 0x1e, 0xfa, 0x4c, 0x8b, 0x1d, 0xf0, 0xff, 0xff, 0xff];
        assert_eq!(variable_offset(&plain), Some(7 + 16));
        assert_eq!(variable_offset(&guarded), Some(11 - 16));
        assert_eq!(variable_offset(&[0x55; 11]), None);
    }
}
