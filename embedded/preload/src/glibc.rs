//! Preloading is not enough: `ccall(:free)`, and libraries that are opened as Julia opens them, go
//! straight to libc. So libc's own table of symbols, in this process's memory, is made to name the
//! functions of this library.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::kernel::{self, PAGE, number};
use crate::{clock, heap, random, threads};

pub const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const STT_FUNC: u8 = 2;
const READ_WRITE_EXECUTE: usize = 7;
const READ_EXECUTE: usize = 5;

const PARTS: [&[u8]; 4] =
    [b"/libc.so.6", b"/ld-linux-x86-64.so.2", b"/libdl.so.2", b"/libpthread.so.0"];
static SPANS: [Span; 4] = [const { Span::new() }; 4];

/// An `Elf64_Phdr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Segment {
    pub kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical_address: usize,
    file_size: usize,
    size: usize,
    alignment: usize,
}

impl Segment {
    pub fn end(&self) -> usize {
        self.address + self.size
    }
}

/// An `Elf64_Sym`.
#[repr(C)]
struct Symbol {
    name: u32,
    binding_and_kind: u8,
    visibility: u8,
    section: u16,
    value: usize,
    size: usize,
}

/// The start of a `dl_phdr_info`.
#[repr(C)]
pub struct Object {
    base: usize,
    name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

impl Object {
    pub fn name(&self) -> &[u8] {
        // SAFETY: the loader gives each object a name.
        unsafe { CStr::from_ptr(self.name) }.to_bytes()
    }

    fn segments(&self) -> &[Segment] {
        // SAFETY: the loader says that there are so many.
        unsafe { core::slice::from_raw_parts(self.segments, self.segment_count.into()) }
    }

    /// The value of an entry in its dynamic section, which the loader has made an address.
    fn dynamic_entry(&self, tag: usize) -> Option<usize> {
        let section = self.segments().iter().find(|segment| segment.kind == PT_DYNAMIC)?;
        let start = (self.base + section.address) as *const [usize; 2];
        // SAFETY: the section is loaded, and is a list of pairs.
        let entries = unsafe { core::slice::from_raw_parts(start, section.size / 16) };
        entries.iter().find(|[found, _]| *found == tag).map(|[_, value]| *value)
    }
}

/// The addresses of a loaded object.
pub struct Span {
    start: AtomicUsize,
    size: AtomicUsize,
}

impl Span {
    pub const fn new() -> Self {
        Self { start: AtomicUsize::new(0), size: AtomicUsize::new(0) }
    }

    pub fn cover(&self, object: &Object) {
        self.start.store(object.base, Relaxed);
        self.size.store(object.segments().iter().map(Segment::end).max().unwrap_or(0), Relaxed);
    }

    pub fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.start.load(Relaxed)) < self.size.load(Relaxed)
    }
}

pub fn for_each_object(mut visit: &mut dyn FnMut(&Object)) {
    type Visitor<'a> = &'a mut dyn FnMut(&Object);
    unsafe extern "C" {
        fn dl_iterate_phdr(each: extern "C" fn(&Object, usize, usize) -> c_int, data: usize);
    }
    extern "C" fn each(object: &Object, _size: usize, visit: usize) -> c_int {
        // SAFETY: this is the address that was given below.
        unsafe { (*(visit as *mut Visitor<'_>))(object) };
        0
    }
    // SAFETY: `visit` outlives the call.
    unsafe { dl_iterate_phdr(each, &raw mut visit as usize) };
}

/// Whether `address` is in glibc's code.
pub fn contains(address: usize) -> bool {
    SPANS.iter().any(|span| span.contains(address))
}

pub fn take_over() {
    // These look for libc's own definitions, which are about to be gone.
    threads::LIBC_CREATE.get();
    heap::LIBC_USABLE_SIZE.get();
    for_each_object(&mut |object| {
        let Some(part) = PARTS.iter().position(|end| object.name().ends_with(end)) else { return };
        SPANS[part].cover(object);
        if part == 0 && redirect_symbols(object).is_none() {
            crate::stop("this system does not let libc's symbols be redirected");
        }
    });
}

fn replacement(name: &[u8]) -> Option<*const ()> {
    Some(match name {
        b"malloc" => heap::malloc as _,
        b"calloc" => heap::calloc as _,
        b"realloc" => heap::realloc as _,
        b"free" => heap::free as _,
        b"malloc_usable_size" => heap::malloc_usable_size as _,
        b"aligned_alloc" => heap::aligned_alloc as _,
        b"posix_memalign" => heap::posix_memalign as _,
        b"clock_gettime" => clock::clock_gettime as _,
        b"gettimeofday" => clock::gettimeofday as _,
        b"time" => clock::time as _,
        b"getrandom" => random::getrandom as _,
        b"pthread_create" => threads::pthread_create as _,
        _ => return None,
    })
}

fn redirect_symbols(libc: &Object) -> Option<()> {
    // The names follow the symbols.
    let table = libc.dynamic_entry(DT_SYMTAB)?;
    let names = libc.dynamic_entry(DT_STRTAB)?;
    let count = names.checked_sub(table)? / size_of::<Symbol>();
    let first_page = table / PAGE * PAGE;
    let protect = |access: usize| {
        // SAFETY: the pages stay readable, and any code in them can still run.
        let result =
            unsafe { kernel::call(number::MPROTECT, &[first_page, names - first_page, access]) };
        (result == 0).then_some(())
    };
    protect(READ_WRITE_EXECUTE)?;
    // SAFETY: the table is writable now, and there is no other thread yet.
    for symbol in unsafe { core::slice::from_raw_parts_mut(table as *mut Symbol, count) } {
        // SAFETY: each symbol has a name in the table of names.
        let name = unsafe { CStr::from_ptr((names + symbol.name as usize) as *const c_char) };
        if let Some(function) = replacement(name.to_bytes()) {
            symbol.binding_and_kind = symbol.binding_and_kind & 0xf0 | STT_FUNC;
            symbol.value = (function as usize).wrapping_sub(libc.base);
        }
    }
    protect(READ_EXECUTE)
}
