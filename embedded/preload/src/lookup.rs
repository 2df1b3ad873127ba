//! Looking up symbols: those that this library hides, and those that Julia code asks for.

use core::arch::naked_asm;
use core::ffi::{CStr, c_char};
use core::marker::PhantomData;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{constants, processor, waiting};

const RTLD_NEXT: isize = -1;

unsafe extern "C" {
    fn dlvsym(handle: isize, name: *const c_char, version: *const c_char) -> usize;
}

/// The definition of a function, or a variable, of type `F` that comes after this library's.
pub struct Next<F> {
    name: &'static CStr,
    address: AtomicUsize,
    function: PhantomData<F>,
}

impl<F> Next<F> {
    /// # Safety
    /// `F` must be a pointer to the function with this name, or a reference to the variable.
    pub const unsafe fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0), function: PhantomData }
    }

    pub fn get(&self) -> F {
        if self.address.load(Relaxed) == 0 {
            // SAFETY: the name is a C string.
            let address = unsafe { libc_dlsym()(RTLD_NEXT, self.name.as_ptr()) };
            if address == 0 {
                crate::stop_with(&[b"this Julia lacks `", self.name.to_bytes(), b"`"]);
            }
            self.address.store(address, Relaxed);
        }
        // SAFETY: `new` was promised this type, and the address is not null.
        unsafe { core::mem::transmute_copy(&self.address.load(Relaxed)) }
    }
}

type Dlsym = unsafe extern "C" fn(isize, *const c_char) -> usize;

fn libc_dlsym() -> Dlsym {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: every glibc has `dlsym` under this version.
    unsafe {
        if ADDRESS.load(Relaxed) == 0 {
            ADDRESS.store(dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), c"GLIBC_2.2.5".as_ptr()), Relaxed);
        }
        core::mem::transmute::<usize, Dlsym>(ADDRESS.load(Relaxed))
    }
}

/// It ends in a jump, since what `dlsym` finds depends on who calls it.
#[unsafe(naked)]
#[cfg_attr(embedded, unsafe(no_mangle))]
unsafe extern "C" fn dlsym() {
    naked_asm!(
        "push rdi", "push rsi", "push rsi",
        "call {}",
        "pop rsi", "pop rsi", "pop rdi",
        "jmp rax",
        sym choose_dlsym,
    )
}

/// A name that Julia does not have must stay missing, or the compiler would put it in the image.
unsafe extern "C" fn choose_dlsym(handle: isize, name: *const c_char) -> Dlsym {
    // SAFETY: these are the arguments that `dlsym` was given.
    let has_stand_in = unsafe {
        crate::is_active() && stand_in(handle, name) != 0 && libc_dlsym()(handle, name) != 0
    };
    if has_stand_in { stand_in } else { libc_dlsym() }
}

unsafe extern "C" fn stand_in(_handle: isize, name: *const c_char) -> usize {
    // SAFETY: `dlsym` was given a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let finders = [constants::stand_in, processor::stand_in, waiting::stand_in];
    finders.iter().find_map(|find| find(name)).unwrap_or(0)
}
