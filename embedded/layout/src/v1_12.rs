use crate::heap::Tags;
use crate::{CodeInstance, HEAP, IMAGE, Layout, Shard, TRAMPOLINE};

pub const LAYOUT: Layout = Layout {
    series: (1, 12),
    image: IMAGE,
    shard: Shard {
        size: 64,
        code_origin: None,
        function_count: 0,
        functions: 8,
        function_ids: 16,
        slot_origin: None,
        slots: 24,
        slot_ids: 32,
        clone_slots: 40,
        clones: 48,
        clone_ids: 56,
    },
    heap: HEAP,
    code_instance: CodeInstance { flags: 108, invoke: 112, specptr: 120, ready: 0b111 },
    trampoline: TRAMPOLINE,
    binding_value: 8,
    incremental_option: None,
    tags: Some(Tags { object_bits: 6, nothing: 0, boxes: [16, 15, 21] }),
};
