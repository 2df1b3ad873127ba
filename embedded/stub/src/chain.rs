//! What the image knows of its donors. `image/julia/src/chained/Chain.jl` writes these two structures
//! as `SimpleVector`s, with their fields in this order. It adds one to the chain, for `prelink`.

use jlkiln_layout::Layout;

use crate::julia::{self, Object, Sequence, Text};

#[repr(C)]
pub struct Chain {
    _length: usize,
    pub julia_version: Text,
    pub donors: Sequence<&'static Donor>,
    /// From this number on, each slot of the new code stands for a call into a donor.
    pub first_call_slot: &'static u32,
    /// How many calls the writer listed. Those slots must be as many.
    pub call_count: &'static u32,
}

#[repr(C)]
pub struct Donor {
    _length: usize,
    /// Relative to the image's folder, or to Julia's folder of libraries.
    pub path: Text,
    pub is_julias_own: &'static bool,
    /// The right donor has a heap of `heap_size` bytes, with `build_id` at `build_id_offset` in it.
    pub heap_size: &'static usize,
    pub build_id_offset: &'static usize,
    pub build_id: &'static u64,
    /// For each slot, its object, or the `CodeInstance` that it calls.
    pub slot_values: Sequence<Object>,
    pub slot_is_call: Sequence<bool>,
    /// For each function, its `CodeInstance`, what it is to that, and the method that backtraces
    /// name.
    pub code_instances: Sequence<Object>,
    pub roles: Sequence<Role>,
    pub methods: Sequence<Object>,
}

/// What a function of a donor is to its `CodeInstance`.
#[derive(Clone, Copy)]
#[repr(u8)]
#[expect(dead_code, reason = "the image process makes the values")]
pub enum Role {
    Unused,
    /// It unpacks boxed arguments for the specialised function.
    Wrapper,
    /// It takes unboxed arguments, and has a wrapper.
    Specialised,
    /// The others are called through one of Julia's three standard wrappers.
    Boxed,
    BoxedWithStaticParameters,
    OpaqueClosure,
}

impl Chain {
    /// # Safety
    /// The objects of a chained image must have been restored.
    pub unsafe fn find(layout: &Layout) -> &'static Self {
        // SAFETY: the image process has stored the chain in this global of Base.
        unsafe {
            let name = julia::ijl_symbol(c"#jlkiln_chain".as_ptr());
            let binding = julia::jl_get_module_binding(julia::jl_base_module, name, 0);
            binding.add(layout.binding_value).cast::<&Self>().read()
        }
    }
}
