//! What a build links in beside this code: C strings, one after another.
//!
//! First comes the name of the function that starts Julia. Then come the flags for Julia, and then
//! each function's name and signature. An empty string ends each of these two lists.

use core::ffi::CStr;

unsafe extern "C" {
    static _binary_settings_start: u8;
    static _binary_settings_end: u8;
}

pub struct Function {
    pub name: &'static CStr,
    pub signature: &'static [u8],
}

fn strings() -> impl Iterator<Item = &'static CStr> {
    let start = &raw const _binary_settings_start;
    let size = (&raw const _binary_settings_end).addr() - start.addr();
    // SAFETY: the linker puts these two symbols around the settings.
    let bytes = unsafe { core::slice::from_raw_parts(start, size) };
    bytes.split_inclusive(|byte| *byte == 0).map_while(|text| CStr::from_bytes_with_nul(text).ok())
}

pub fn start_function() -> &'static CStr {
    strings().next().unwrap_or_default()
}

pub fn julia_flags() -> impl Iterator<Item = &'static CStr> {
    strings().skip(1).take_while(|flag| !flag.is_empty())
}

/// In the order of their slots.
pub fn functions() -> impl Iterator<Item = Function> {
    let mut list = strings().skip(julia_flags().count() + 2).take_while(|text| !text.is_empty());
    core::iter::from_fn(move || {
        Some(Function { name: list.next()?, signature: list.next()?.to_bytes() })
    })
}
