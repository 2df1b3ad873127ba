use crate::{CodeInstance, Layout, v1_12};

/// Its images have the tables of the next series.
pub const LAYOUT: Layout = Layout {
    series: (1, 11),
    code_instance: CodeInstance { flags: 88, invoke: 96, specptr: 104, ready: 0b111 },
    binding_value: 0,
    incremental_option: Some(208),
    tags: None,
    ..v1_12::LAYOUT
};
