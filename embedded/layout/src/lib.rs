//! Julia's private memory layouts on x86-64 Linux: a file for each series that can be chained, and
//! [`structs`] for what those share.
//!
//! The start-up stub and the preloaded library read them. So do the Julia programs, which get the
//! tables in their request and check them against the running Julia. No other file may hold such a
//! number. All sizes and offsets are in bytes.
#![no_std]

pub mod heap;
pub mod structs;
pub mod trampoline;
mod v1_10;
mod v1_11;
mod v1_12;
mod v1_13;

use crate::heap::Tags;
use crate::trampoline::{TRAMPOLINE, Trampoline};

/// What a chained image needs to know about one series of Julia.
#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Layout {
    pub series: (u32, u32),
    pub image: Image,
    pub shard: Shard,
    pub heap: Heap,
    pub code_instance: CodeInstance,
    pub trampoline: Trampoline,
    /// Where a `Core.Binding` holds its value.
    pub binding_value: usize,
    /// Where `jl_options` holds `incremental`, if this series ignores all machine code while it
    /// writes a sysimage.
    pub incremental_option: Option<usize>,
    /// Only a series that can be prelinked has them. No Julia program reads them.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub tags: Option<Tags>,
}

/// `jl_image_pointers`, which every sysimage and package image exports. Each field is a pointer.
#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Image {
    /// To four 32-bit numbers: the format's version, and the counts of shards, functions and slots.
    pub header: usize,
    pub shards: usize,
    /// To the addresses of the variables through which the code finds its task.
    pub task_variables: usize,
    /// To the image's copy of `jl_small_typeof`.
    pub small_types: usize,
    /// To the list of CPU targets.
    pub targets: usize,
    pub version: u32,
    pub task_variable_count: usize,
    pub small_types_size: usize,
}

/// The tables for the share of an image that one thread compiled. Each field but `size` is a
/// pointer.
#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Shard {
    pub size: usize,
    /// To the number of functions.
    pub function_count: usize,
    /// To the functions of the first CPU target.
    pub functions: usize,
    /// To each function's number in the whole image.
    pub function_ids: usize,
    /// To a count, and then the offset of each slot: a global variable that holds a Julia object or
    /// a callee.
    pub slots: usize,
    /// To each slot's number in the whole image.
    pub slot_ids: usize,
    /// To a count, and then pairs of a function and the offset of the variable through which its
    /// clones are called.
    pub clone_slots: usize,
    /// To the functions of the other CPU targets.
    pub clones: usize,
    /// To the lists of the functions that each CPU target has cloned.
    pub clone_ids: usize,
    /// If present, a function is a 32-bit offset from here, and `functions` begins with the count.
    /// Otherwise a function is an address.
    pub code_origin: Option<usize>,
    /// If present, slots are offsets from here. Otherwise they are offsets from their own table.
    pub slot_origin: Option<usize>,
}

/// The serialised objects of an image.
#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Heap {
    /// Each section is its size, padding and data. The last of these names the `CodeInstance` of
    /// each function.
    pub section_alignments: [usize; 6],
    /// Where `jl_linkage_blobs`, which begins with its length, points to the start and end of each
    /// loaded heap.
    pub loaded_heaps: usize,
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct CodeInstance {
    pub invoke: usize,
    pub specptr: usize,
    pub flags: usize,
    /// The flags of code that comes from an image and is ready to be called.
    pub ready: u8,
}

const IMAGE: Image = Image {
    header: 0,
    shards: 8,
    task_variables: 16,
    small_types: 24,
    targets: 32,
    version: 1,
    task_variable_count: 3,
    small_types_size: 1024,
};
const HEAP: Heap = Heap { section_alignments: [8, 64, 8, 8, 8, 8], loaded_heaps: 16 };

impl Layout {
    pub fn of(series: (u32, u32)) -> Option<&'static Self> {
        let all = [&v1_10::LAYOUT, &v1_11::LAYOUT, &v1_12::LAYOUT, &v1_13::LAYOUT];
        all.into_iter().find(|layout| layout.series == series)
    }
}
