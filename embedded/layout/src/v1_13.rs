use crate::heap::Tags;
use crate::{Layout, v1_12};

pub const LAYOUT: Layout = Layout {
    series: (1, 13),
    tags: Some(Tags { object_bits: 7, nothing: 13, boxes: [17, 16, 22] }),
    ..v1_12::LAYOUT
};
