use crate::{Layout, v1_12};

pub const LAYOUT: Layout = Layout { series: (1, 13), ..v1_12::LAYOUT };
