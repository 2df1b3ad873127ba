//! Structs of Julia's C code. Those of the collector and of objects are the same in 1.12 and 1.13,
//! and only reproducible builds and prelinked images use them.

use core::ffi::{c_char, c_int, c_void};

/// `jl_frame_t`, which describes one frame of a backtrace. It is the same from Julia 1.10 to 1.13.
#[repr(C)]
pub struct Frame {
    pub function: *mut c_char,
    /// Null, or from `malloc`.
    pub file: *mut c_char,
    pub line: c_int,
    pub code: *mut c_void,
    pub is_from_c: c_int,
    pub is_inlined: c_int,
}

/// Julia's `jl_image_fptrs_t`: a list of functions, and an empty list of clones.
#[repr(C)]
pub struct FunctionList<Entry> {
    pub count: u32,
    pub entries: *const Entry,
    pub clones: [usize; 3],
}

/// The same in a series whose entries are offsets.
#[repr(C)]
pub struct OffsetList {
    pub origin: *const c_void,
    pub list: FunctionList<u32>,
}

/// `arraylist_t`.
#[repr(C)]
pub struct ArrayList {
    pub length: usize,
    pub capacity: usize,
    pub items: *mut *mut u8,
}

/// `jl_image_buf_t`, in which an image of Julia 1.13 describes itself.
#[repr(C)]
pub struct ImageDescription {
    pub kind: c_int,
    /// To `jl_image_pointers`.
    pub tables: *const c_void,
    pub heap: *const u8,
    pub heap_size: usize,
    pub base: usize,
    pub checksum: u32,
}

/// The start of a `Task`: its fields that hold objects.
pub type TaskReferences = [*mut u8; 7];
/// No field of a `Task` lies further than this from any other.
pub const TASK_SIZE_BOUND: usize = 1024;

/// A node of the table of symbols. Its hash and its name follow.
#[repr(C)]
pub struct Symbol {
    pub children: [*mut Symbol; 2],
}

pub const PAGE_SIZE: usize = 1 << 14;
pub const PAGES_IN_BLOCK: usize = 4096;
/// What a page has for its first free cell, if it has none.
pub const NO_CELL: u16 = u16::MAX;

/// `jl_gc_pagemeta_t`. A page's first word points to it.
#[repr(C)]
pub struct Page {
    /// The pages that are in use form one list, and the unused ones form others.
    pub next: Option<&'static Page>,
    pub counts: [u16; 5],
    pub cell_size: u16,
    pub first_free: u16,
    pub last_free: u16,
    pub thread: u16,
    pub start: usize,
}

pub const DATATYPE_TAG: usize = 2 << 4;

// The flags of a `TypeLayout`.
pub const HAS_PADDING: u16 = 1;
pub const IS_BOXED: u16 = 1 << 3;
pub const IS_UNION: u16 = 1 << 4;
pub const IS_LOCKED: u16 = 1 << 6;
pub const IS_BITS_EGAL: u16 = 1 << 7;

#[repr(C)]
pub struct DataType {
    pub name: usize,
    pub supertype: usize,
    /// Each of these two lists has its length first.
    pub parameters: *const usize,
    pub field_types: *const usize,
    pub instance: usize,
    pub layout: &'static TypeLayout,
}

/// The fields' descriptions follow it.
#[repr(C)]
pub struct TypeLayout {
    pub size: u32,
    pub field_count: u32,
    pub pointer_count: u32,
    pub first_pointer: i32,
    pub alignment: u16,
    pub flags: u16,
}

pub struct Field {
    pub offset: usize,
    pub size: usize,
    pub is_pointer: bool,
}

#[repr(C)]
pub struct Memory {
    pub length: usize,
    pub data: usize,
    /// The start of the data if that is inline, and else whose it is.
    pub owner: usize,
}

impl TypeLayout {
    /// A description is two numbers of 1, 2 or 4 bytes.
    ///
    /// # Safety
    /// `index` must be below the count of fields.
    pub unsafe fn field(&self, index: usize) -> Field {
        let width = 1 << ((self.flags >> 1) & 3);
        let first = &raw const *self as usize + size_of::<Self>() + 2 * width * index;
        // SAFETY: the caller's promise.
        let number = |at: usize| unsafe {
            match width {
                1 => *(at as *const u8) as usize,
                2 => *(at as *const u16) as usize,
                _ => *(at as *const u32) as usize,
            }
        };
        let size = number(first);
        Field { offset: number(first + width), size: size >> 1, is_pointer: size & 1 != 0 }
    }
}

/// A `Vector{Any}`.
#[repr(C)]
pub struct Array {
    pub data: *const usize,
    pub memory: usize,
    pub length: usize,
}
