//! Doing for a donor what Julia does for an image that it loads itself.

use jlkiln_layout::Layout;
use jlkiln_layout::structs::{FunctionList, OffsetList};

use crate::chain::{Chain, Donor, Role};
use crate::image::Image;
use crate::julia::{self, Object};
use crate::open::Opened;
use crate::{libc, refusal};

/// # Safety
/// `opened` must be the file that `donor` describes, and the donors before it must be attached.
pub unsafe fn donor(donor: &Donor, opened: Opened, own_image: Image) {
    let Opened { image, target } = opened;
    let code = libc::allocate::<usize>(image.function_count());
    for shard in image.shards() {
        shard.list_functions(target, code);
    }
    // SAFETY: the slots are the donor's own variables, and the chain has an entry for each slot and
    // function.
    unsafe {
        share_runtime(own_image, image);
        for (function, slot) in image.shards().flat_map(|shard| shard.clone_slots()) {
            *slot = code[function];
        }
        for (function, instance) in donor.code_instances.items().iter().enumerate() {
            give_code(image.layout, *instance, donor.roles.items()[function], code[function]);
        }
        for (number, slot) in image.slots() {
            let value = donor.slot_values.items()[number];
            let is_call = donor.slot_is_call.items()[number];
            *slot = if is_call { *specptr(image.layout, value) } else { value as usize };
        }
        register_for_backtraces(image, code, donor.methods.items());
    }
}

/// Julia has put a `CodeInstance` in each slot through which the new code calls a donor. Puts its
/// code there.
///
/// # Safety
/// All donors must be attached.
pub unsafe fn new_code(own_image: Image, chain: &Chain) {
    let first_call_slot = *chain.first_call_slot;
    if own_image.slots().count() != (first_call_slot + chain.call_count) as usize {
        refusal::unknown_julia();
    }
    for (number, slot) in own_image.slots() {
        if number >= first_call_slot as usize {
            // SAFETY: the slot holds a `CodeInstance` of a donor.
            unsafe { *slot = *specptr(own_image.layout, *slot as Object) };
        }
    }
}

/// Copies what Julia has given the image's own code: the way to the current task, and the table of
/// small types.
unsafe fn share_runtime(from: Image, to: Image) {
    // SAFETY: both images have these variables, in their own memory.
    unsafe {
        for (source, copy) in from.task_variables().iter().zip(to.task_variables()) {
            **copy = **source;
        }
        to.small_types()
            .copy_from_nonoverlapping(from.small_types(), from.layout.image.small_types_size);
    }
}

fn specptr(layout: &Layout, instance: Object) -> *mut usize {
    instance.wrapping_add(layout.code_instance.specptr).cast()
}

unsafe fn give_code(layout: &Layout, instance: Object, role: Role, code: usize) {
    let fields = &layout.code_instance;
    let invoke: *mut usize = instance.wrapping_add(fields.invoke).cast();
    // SAFETY: unless the function is unused, `instance` is a `CodeInstance`, which no other thread
    // can see yet.
    unsafe {
        match role {
            Role::Unused => return,
            Role::Wrapper => return invoke.write(code),
            Role::Specialised => {}
            Role::Boxed => invoke.write(julia::jl_fptr_args_addr),
            Role::BoxedWithStaticParameters => invoke.write(julia::jl_fptr_sparam_addr),
            Role::OpaqueClosure => invoke.write(julia::jl_f_opaque_closure_call_addr),
        }
        specptr(layout, instance).write(code);
        *instance.add(fields.flags) |= fields.ready;
    }
}

unsafe fn register_for_backtraces(image: Image, code: &'static [usize], methods: &[Object]) {
    let base = libc::library_at(image.address.cast()).base;
    let count = code.len() as u32;
    // SAFETY: Julia copies the list, and keeps the pointers in it, whose memory is never freed.
    let register =
        |list| unsafe { julia::jl_register_fptrs(base, list, methods.as_ptr(), methods.len()) };
    if image.layout.shard.code_origin.is_none() {
        let list = FunctionList { count, entries: code.as_ptr(), clones: [0; 3] };
        return register((&raw const list).cast());
    }
    let offsets = libc::allocate::<u32>(code.len());
    for (offset, address) in offsets.iter_mut().zip(code) {
        *offset = address.wrapping_sub(base as usize) as u32;
    }
    let list = OffsetList {
        origin: base,
        list: FunctionList { count, entries: offsets.as_ptr(), clones: [0; 3] },
    };
    register((&raw const list).cast());
}
