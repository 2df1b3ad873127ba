//! The tables that every sysimage and package image exports, read by the layout of the running
//! Julia.

use core::slice;

use jlkiln_layout::Layout;

/// Marks a target that clones every function, and a clone that is called through a variable.
const FLAG: u32 = 1 << 31;

/// # Safety
/// There must be a pointer at `offset` from `table`.
unsafe fn pointer<T>(table: *const u8, offset: usize) -> *mut T {
    // SAFETY: the caller says so.
    unsafe { table.add(offset).cast::<*mut T>().read() }
}

#[derive(Clone, Copy)]
pub struct Image {
    pub layout: &'static Layout,
    pub address: *const u8,
}

#[repr(C)]
struct Header {
    _version: u32,
    shards: u32,
    functions: u32,
}

impl Image {
    /// # Safety
    /// `address` must be the `jl_image_pointers` of a loaded image that has this layout.
    pub unsafe fn new(layout: &'static Layout, address: *const u8) -> Self {
        Self { layout, address }
    }

    fn field<T>(self, offset: usize) -> *mut T {
        // SAFETY: each caller passes the offset of a field.
        unsafe { pointer(self.address, offset) }
    }

    fn header(self) -> &'static Header {
        // SAFETY: an image is never unloaded.
        unsafe { &*self.field(self.layout.image.header) }
    }

    pub fn function_count(self) -> usize {
        self.header().functions as usize
    }

    pub fn targets(self) -> *const u8 {
        self.field(self.layout.image.targets)
    }

    pub fn small_types(self) -> *mut u8 {
        self.field(self.layout.image.small_types)
    }

    pub fn task_variables(self) -> &'static [*mut usize] {
        let image = &self.layout.image;
        // SAFETY: the table has that many entries.
        unsafe {
            slice::from_raw_parts(self.field(image.task_variables), image.task_variable_count)
        }
    }

    pub fn shards(self) -> impl Iterator<Item = Shard> {
        let layout = &self.layout.shard;
        let first: *const u8 = self.field(self.layout.image.shards);
        let count = self.header().shards as usize;
        (0..count)
            .map(move |number| Shard { layout, address: first.wrapping_add(number * layout.size) })
    }

    /// Each slot, with its number.
    pub fn slots(self) -> impl Iterator<Item = (usize, *mut usize)> {
        self.shards().flat_map(Shard::slots)
    }
}

#[derive(Clone, Copy)]
pub struct Shard {
    layout: &'static jlkiln_layout::Shard,
    address: *const u8,
}

/// A place in one of a shard's two tables of functions.
#[derive(Clone, Copy)]
struct Functions {
    table: usize,
    start: usize,
}

/// The functions that one CPU target has cloned.
struct Clones {
    functions: Functions,
    /// For a target that clones only some: the target that has the rest, and the numbers of its
    /// own.
    partial: Option<(usize, &'static [u32])>,
}

impl Shard {
    fn field<T>(self, offset: usize) -> *mut T {
        // SAFETY: each caller passes the offset of a field.
        unsafe { pointer(self.address, offset) }
    }

    /// Entry `index` of the table that the field at `offset` points to.
    fn entry<T>(self, offset: usize, index: usize) -> T {
        // SAFETY: each caller stays within the count that the table gives.
        unsafe { self.field::<T>(offset).add(index).read() }
    }

    fn function_count(self) -> usize {
        self.entry::<u32>(self.layout.function_count, 0) as usize
    }

    fn function_id(self, index: usize) -> usize {
        self.entry::<u32>(self.layout.function_ids, index) as usize
    }

    fn function(self, functions: Functions, index: usize) -> usize {
        let Functions { table, start } = functions;
        match self.layout.code_origin {
            None => self.entry(table, start + index),
            Some(origin) => {
                let offset: i32 = self.entry(table, start + index);
                self.field::<u8>(origin).wrapping_offset(offset as isize) as usize
            }
        }
    }

    /// The variable whose offset is entry `index` of `table`.
    fn variable(self, table: usize, index: usize) -> *mut usize {
        let origin: *mut usize = self.field(self.layout.slot_origin.unwrap_or(table));
        origin.wrapping_byte_offset(self.entry::<i32>(table, index) as isize)
    }

    fn slots(self) -> impl Iterator<Item = (usize, *mut usize)> {
        let count = self.entry::<u32>(self.layout.slots, 0) as usize;
        (0..count).map(move |index| {
            let number = self.entry::<u32>(self.layout.slot_ids, index) as usize;
            (number, self.variable(self.layout.slots, 1 + index))
        })
    }

    /// `clone_ids` has a list for each target: a count with a flag, the number of its base target
    /// unless it clones all, and then that many function numbers. `clones` has their code in the
    /// same order.
    fn clones(self, target: usize) -> Clones {
        let layout = self.layout;
        let leading_count = usize::from(layout.code_origin.is_some());
        let mut functions = Functions { table: layout.functions, start: leading_count };
        let mut next_clone = 0;
        let mut list = 0;
        for number in 0.. {
            let head: u32 = self.entry(layout.clone_ids, list);
            let clones_all = head & FLAG != 0;
            let count = (head & !FLAG) as usize;
            let ids = list + if clones_all { 1 } else { 2 };
            if number > 0 {
                functions = Functions { table: layout.clones, start: next_clone };
                next_clone += if clones_all { self.function_count() } else { count };
            }
            if number == target && clones_all {
                break;
            }
            if number == target {
                let base = self.entry::<u32>(layout.clone_ids, list + 1) as usize;
                // SAFETY: the list holds `count` numbers from there.
                let own = unsafe {
                    slice::from_raw_parts(self.field::<u32>(layout.clone_ids).add(ids), count)
                };
                return Clones { functions, partial: Some((base, own)) };
            }
            list = ids + count;
        }
        Clones { functions, partial: None }
    }

    /// Puts the address of each of this shard's functions for `target` in `code`, by its number in
    /// the image.
    pub fn list_functions(self, target: usize, code: &mut [usize]) {
        let Clones { functions, partial } = self.clones(target);
        let Some((base, own)) = partial else {
            for index in 0..self.function_count() {
                code[self.function_id(index)] = self.function(functions, index);
            }
            return;
        };
        self.list_functions(base, code);
        for (position, index) in own.iter().enumerate() {
            code[self.function_id((index & !FLAG) as usize)] = self.function(functions, position);
        }
    }

    /// Each variable through which a cloned function is called, with that function's number in the
    /// image.
    pub fn clone_slots(self) -> impl Iterator<Item = (usize, *mut usize)> {
        let table = self.layout.clone_slots;
        let count = self.entry::<u32>(table, 0) as usize;
        (0..count).map(move |pair| {
            let index = self.entry::<u32>(table, 1 + 2 * pair) as usize;
            (self.function_id(index), self.variable(table, 2 + 2 * pair))
        })
    }
}
