//! Compiled code leaves whatever was on its stack in the padding of a struct, and in the part of an
//! inline union that its value does not fill. Julia writes those bytes out, so they are zeroed.

use core::ffi::c_int;
use core::ops::Range;

use jlkiln_layout::structs::{
    DATATYPE_TAG, DataType, Field, HAS_PADDING, IS_BITS_EGAL, IS_BOXED, IS_LOCKED, IS_UNION,
    Memory, TypeLayout,
};

use crate::lookup::Next;

/// Any other tag is no address, and stands for one of Julia's own types.
const ADDRESSES: Range<usize> = 1 << 32..1 << 47;

// SAFETY: the type is the one in the symbol's header.
static UNION_MEMBER: Next<unsafe extern "C" fn(usize, c_int) -> Option<&'static DataType>> =
    unsafe { Next::new(c"jl_nth_union_component") };
// SAFETY: the type is the one in the symbol's header.
static MEMORY_NAME: Next<&usize> = unsafe { Next::new(c"jl_genericmemory_typename") };

/// # Safety
/// `object` must be a Julia object.
pub unsafe fn tag_of(object: usize) -> usize {
    // SAFETY: the tag is in the word before it, above the collector's four bits.
    unsafe { *(object as *const usize).sub(1) & !15 }
}

/// `None` for one of Julia's own types, and for a raw buffer.
///
/// # Safety
/// `object` must be a live Julia object.
unsafe fn type_of(object: usize) -> Option<&'static DataType> {
    // SAFETY: a tag that is an address points to the object's type, or for a raw buffer to zeros.
    unsafe {
        let tag = tag_of(object);
        (ADDRESSES.contains(&tag) && tag_of(tag) == DATATYPE_TAG)
            .then(|| &*(tag as *const DataType))
    }
}

/// Zeroes all the padding of `object`, unless it refers to others.
///
/// # Safety
/// `object` must be a live Julia object.
pub unsafe fn zero_in_plain_data(object: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(kind) = type_of(object)
            && kind.layout.pointer_count == 0
            && kind.layout.flags & HAS_PADDING != 0
            && kind.name != *MEMORY_NAME.get()
        {
            zero_in_fields(object, kind, true);
        }
    }
}

/// # Safety
/// `object` must be a live Julia object, with nothing else running.
pub unsafe fn zero_in_object(object: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(kind) = type_of(object) else { return };
        if kind.name == *MEMORY_NAME.get() {
            zero_in_memory(&*(object as *const Memory), kind);
        } else {
            // Julia zeroes the outermost padding as it writes, and its C code keeps fields there.
            zero_in_fields(object, kind, false);
        }
    }
}

/// # Safety
/// A value of the type `kind` must lie at `start`.
unsafe fn zero_in_fields(start: usize, kind: &DataType, is_inline: bool) {
    let layout = kind.layout;
    if layout.field_count == 0 || layout.flags & (HAS_PADDING | IS_BITS_EGAL) == IS_BITS_EGAL {
        return;
    }
    let mut end = start;
    // SAFETY: each field lies where the layout says, and has the type that the list gives.
    unsafe {
        for index in 0..layout.field_count as usize {
            let Field { offset, size, is_pointer } = layout.field(index);
            if is_inline {
                zero(end, start + offset);
            }
            end = start + offset + size;
            match *kind.field_types.add(1 + index) {
                _ if is_pointer => {}
                field if tag_of(field) == DATATYPE_TAG => {
                    zero_in_fields(start + offset, &*(field as *const DataType), true);
                }
                // Its last byte says which member it holds.
                union => zero_in_union(start + offset, end - 1, union, *((end - 1) as *const u8)),
            }
        }
        if is_inline {
            zero(end, start + layout.size as usize);
        }
    }
}

/// # Safety
/// The member of `union` with the number `member` must lie at `start`, with room up to `end`.
unsafe fn zero_in_union(start: usize, end: usize, union: usize, member: u8) {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(kind) = UNION_MEMBER.get()(union, member.into()) else { return };
        zero_in_fields(start, kind, true);
        zero(start + kind.layout.size as usize, end);
    }
}

/// # Safety
/// `memory` must be live, and of the type `kind`.
unsafe fn zero_in_memory(memory: &Memory, kind: &DataType) {
    let TypeLayout { size, flags, .. } = *kind.layout;
    let size = size as usize;
    let address = &raw const *memory as usize;
    if memory.length == 0 || flags & (IS_BOXED | IS_LOCKED) != 0 {
        return;
    }
    // Memory that only wraps someone else's bytes may outlive them.
    if memory.data != &raw const memory.owner as usize && memory.owner != address {
        return;
    }
    // SAFETY: the second parameter is the type of the elements. A union's numbers follow them all.
    unsafe {
        let element = *kind.parameters.add(2);
        for index in 0..memory.length {
            let start = memory.data + index * size;
            if flags & IS_UNION != 0 {
                let member = *((memory.data + memory.length * size + index) as *const u8);
                zero_in_union(start, start + size, element, member);
            } else if tag_of(element) == DATATYPE_TAG {
                zero_in_fields(start, &*(element as *const DataType), true);
            }
        }
    }
}

/// # Safety
/// These bytes must mean nothing.
unsafe fn zero(start: usize, end: usize) {
    if start < end {
        // SAFETY: the caller's promise.
        unsafe { (start as *mut u8).write_bytes(0, end - start) };
    }
}
