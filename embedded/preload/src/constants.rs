//! The compiler copies each small constant of a method into its compressed code, padding and all.
//! Nothing could find that padding later, so it is zeroed just before.

use core::slice;

use jlkiln_layout::structs::Array;

use crate::lookup::Next;
use crate::padding;

// SAFETY: the type is the one in the symbol's header.
static COMPRESS: Next<unsafe extern "C" fn(usize, &&Array) -> usize> =
    unsafe { Next::new(c"ijl_compress_ir") };

/// The nodes whose second field lists their operands.
// SAFETY: the type is the one in the symbol's header.
static LISTS: [Next<&usize>; 2] =
    unsafe { [Next::new(c"jl_expr_type"), Next::new(c"jl_phinode_type")] };
/// The nodes whose first field is their one operand.
// SAFETY: the type is the one in the symbol's header.
static WRAPPERS: [Next<&usize>; 4] = unsafe {
    [
        Next::new(c"jl_pinode_type"),
        Next::new(c"jl_quotenode_type"),
        Next::new(c"jl_returnnode_type"),
        Next::new(c"jl_upsilonnode_type"),
    ]
};

/// What Julia code gets when it looks up the function that compresses code.
pub fn stand_in(name: &[u8]) -> Option<usize> {
    name.ends_with(b"jl_compress_ir").then_some(compress as *const () as usize)
}

/// `code` is a `CodeInfo`, whose first field lists its statements.
unsafe extern "C" fn compress(method: usize, code: &&Array) -> usize {
    // SAFETY: these are the arguments that Julia's own function takes.
    unsafe {
        zero_in_all(code);
        COMPRESS.get()(method, code)
    }
}

/// # Safety
/// Each element of `nodes` must be null, or a live object.
unsafe fn zero_in_all(nodes: &Array) {
    // SAFETY: the caller's promise.
    unsafe {
        slice::from_raw_parts(nodes.data, nodes.length).iter().for_each(|node| zero_in(*node))
    }
}

/// # Safety
/// `node` must be null, or a live object.
unsafe fn zero_in(node: usize) {
    if node == 0 {
        return;
    }
    // SAFETY: a node's type says which fields it has.
    unsafe {
        let is_among =
            |types: &[Next<&usize>]| types.iter().any(|it| *it.get() == padding::tag_of(node));
        if is_among(&LISTS) {
            zero_in_all(*(node as *const &Array).add(1));
        } else if is_among(&WRAPPERS) {
            zero_in(*(node as *const usize));
        } else {
            padding::zero_in_plain_data(node);
        }
    }
}
