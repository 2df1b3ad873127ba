use crate::{CodeInstance, HEAP, IMAGE, Layout, Shard, TRAMPOLINE};

pub const LAYOUT: Layout = Layout {
    series: (1, 10),
    image: IMAGE,
    shard: Shard {
        size: 72,
        code_origin: Some(0),
        function_count: 8,
        functions: 8,
        function_ids: 16,
        slot_origin: Some(24),
        slots: 32,
        slot_ids: 40,
        clone_slots: 48,
        clones: 56,
        clone_ids: 64,
    },
    heap: HEAP,
    code_instance: CodeInstance { flags: 72, invoke: 80, specptr: 88, ready: 0b111 },
    trampoline: TRAMPOLINE,
    binding_value: 0,
    incremental_option: Some(200),
    tags: None,
};
