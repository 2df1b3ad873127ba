//! A serialised heap, as Julia 1.12 and 1.13 write it, and the block that holds one once it is
//! prelinked.

use core::ffi::CStr;
use core::ops::Range;

/// A reference has its kind from this bit on, and an index below it.
pub const KIND_SHIFT: u32 = 61;
/// The index is an offset from the start of the heap.
pub const OBJECT_REFERENCE: u64 = 0;
/// The index counts words from the start of the constants.
pub const CONSTANT_REFERENCE: u64 = 1;
/// The index is [`ROOT_TASK`], or stands for `nothing` and then for each of [`BOXES`].
pub const RUNTIME_REFERENCE: u64 = 2;
pub const ROOT_TASK: u64 = 0;
pub const SYMBOL_REFERENCE: u64 = 3;

/// The small numbers that Julia keeps boxed: those of `Int64`, of `Int32` and of `UInt8`.
pub const BOXES: [Range<i64>; 3] = [-512..512, -512..512, 0..256];
pub const SYMBOL_TAG: u64 = 7;
pub const SYMBOL_HASH_SEED: u32 = 0xcafe_8881;

/// An object's tag is the address of its type, or a small tag that is shifted by so many bits.
pub const SMALL_TAG_SHIFT: u32 = 4;
/// A `DataType` has its small tag, if any, in the top bits of the word at this offset.
pub const SMALL_TAG_WORD: usize = 46;
pub const SMALL_TAG_BITS: u32 = 6;
/// The collector's bits in the tag of an object that is never collected, and is in no image.
pub const PERMANENT: u64 = 3;
/// A mutable object has its id and its tag before it.
pub const OBJECT_PREFIX: usize = 16;
pub const OBJECT_ALIGNMENT: usize = 16;
/// Where a `Memory` points to its data, and where a `MemoryRef` points to its `Memory`.
pub const MEMORY_DATA: usize = 8;
pub const REFERRED_MEMORY: usize = 8;
/// A heap ends with references to Julia's roots, and then with so many bytes of counters.
pub const COUNTERS_SIZE: usize = 40;

pub const PAGE: usize = 4096;
/// The heap follows a page that holds the [`Header`].
pub const HEAP_OFFSET: usize = PAGE;
/// The first symbol is the root of Julia's table. It is this one, and the image's hang below it.
pub const ROOT_SYMBOL: &CStr = c"#jlkiln_root";

/// A chained image lists the `CodeInstance`s of its donors in a `SimpleVector` that starts and ends
/// with this symbol.
pub const BORROWED_MARK: &[u8] = b"#jlkiln_borrowed";

/// What differs between series in the tags of objects.
#[derive(Clone, Copy, Debug)]
pub struct Tags {
    /// The collector's bits in the tag of an image's object.
    pub object_bits: u64,
    /// The small tag of `Nothing`. If it is zero, Julia adds the type to the tag of `nothing` itself.
    pub nothing: u64,
    /// The small tag for each of [`BOXES`].
    pub boxes: [u64; 3],
}

/// The start of a prelinked block. A field that names a part is its offset in the block.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Header {
    /// Where the block must lie for its pointers to be right.
    pub address: usize,
    /// A multiple of [`PAGE`].
    pub size: usize,
    /// The heap's CRC-32C.
    pub checksum: usize,
    pub nothing: usize,
    /// The left and the right child of the root symbol. Zero stands for none.
    pub symbols: [usize; 2],
    /// The list of the objects' tags, in the form that the collector of 1.12 reads.
    pub tag_list: usize,
    /// A bit for each word before it, which is set if that holds an address in the block.
    pub pointer_bits: usize,
    /// The start and the end of the objects that each start writes to.
    pub written: [usize; 2],
}

impl Header {
    pub fn words(self) -> [usize; 10] {
        let Self { address, size, checksum, nothing, symbols, tag_list, pointer_bits, written } =
            self;
        let ([left, right], [start, end]) = (symbols, written);
        [address, size, checksum, nothing, left, right, tag_list, pointer_bits, start, end]
    }
}
