//! What libjulia exports, and the two kinds of Julia object that the stub reads.

use core::ffi::{CStr, c_char, c_int, c_void};

use jlkiln_layout::Layout;
use jlkiln_layout::structs::Frame;

/// Any Julia object.
pub type Object = *mut u8;

unsafe extern "C" {
    /// This image's own tables.
    pub static jl_image_pointers: u8;
    pub static jl_base_module: Object;
    pub static jl_nothing: Object;
    pub static jl_fptr_args_addr: usize;
    pub static jl_fptr_sparam_addr: usize;
    pub static jl_f_opaque_closure_call_addr: usize;
    static mut jl_options: u8;

    /// Returns `nothing` if this process can run one of `targets`.
    pub fn ijl_check_pkgimage_clones(targets: *const u8) -> Object;
    pub fn ijl_symbol(name: *const c_char) -> Object;
    /// Describes the frames at an address in the code, and returns how many there are.
    pub fn jl_getFunctionInfo(
        frames: &mut *mut Frame,
        at: usize,
        skip_c: c_int,
        flat: c_int,
    ) -> c_int;
    pub safe fn jl_get_libdir() -> *const c_char;
    pub fn jl_get_module_binding(module: Object, name: Object, create: c_int) -> Object;
    /// Tells Julia which method each function of a library belongs to, for backtraces.
    pub fn jl_register_fptrs(
        base: *mut c_void,
        functions: *const c_void,
        methods: *const Object,
        count: usize,
    );
    safe fn jl_ver_major() -> u32;
    safe fn jl_ver_minor() -> u32;
    safe fn jl_ver_string() -> *const c_char;
}

pub fn series() -> (u32, u32) {
    (jl_ver_major(), jl_ver_minor())
}

pub fn version() -> &'static CStr {
    // SAFETY: Julia returns a string constant.
    unsafe { CStr::from_ptr(jl_ver_string()) }
}

/// # Safety
/// `layout` must be that of the running Julia, which must have one thread.
pub unsafe fn set_incremental(layout: &Layout, incremental: bool) {
    if let Some(offset) = layout.incremental_option {
        // SAFETY: the option is a byte at that offset.
        unsafe { (&raw mut jl_options).add(offset).write(incremental.into()) };
    }
}

/// A `Core.SimpleVector` or a `String`: a length, and then the items.
#[repr(transparent)]
pub struct Sequence<Item>(*const usize, core::marker::PhantomData<Item>);

impl<Item> Sequence<Item> {
    pub fn items(&self) -> &[Item] {
        // SAFETY: a sequence is only ever read from the chain, which points to objects of the
        // image.
        unsafe { core::slice::from_raw_parts(self.0.add(1).cast(), *self.0) }
    }
}

/// A `String`.
pub type Text = Sequence<u8>;

impl Text {
    pub fn as_c_str(&self) -> &CStr {
        // SAFETY: Julia puts a zero byte after every string.
        unsafe { CStr::from_ptr(self.0.add(1).cast()) }
    }
}
