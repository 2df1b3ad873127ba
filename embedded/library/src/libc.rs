//! The functions of the C library that this crate calls.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;

pub const PATH_MAX: usize = 4096;
pub const RTLD_DEFAULT: *mut c_void = null_mut();
pub const RTLD_LAZY: c_int = 1;
pub const RTLD_NOLOAD: c_int = 4;
pub const RTLD_GLOBAL: c_int = 0x100;
pub const RTLD_DI_ORIGIN: c_int = 6;
pub const F_GETFL: c_int = 3;
pub const F_SETFL: c_int = 4;
pub const LC_ALL: c_int = 6;
pub const RLIMIT_NOFILE: c_int = 7;
pub const SIGSEGV: c_int = 11;
const STDERR: c_int = 2;

/// Room for a `sem_t` or a `pthread_attr_t`, whose fields are libc's own business.
pub type Opaque = [u64; 20];
pub type ThreadMain = extern "C" fn(*mut c_void) -> *mut c_void;

pub type SignalHandler = unsafe extern "C" fn(c_int, &mut SignalInfo, *mut c_void);

/// `struct sigaction`.
#[derive(Default)]
#[repr(C)]
pub struct SignalAction {
    pub address: usize,
    pub rest: [u64; 18],
}

/// The start of `siginfo_t`.
#[repr(C)]
pub struct SignalInfo {
    numbers: [c_int; 4],
    pub address: usize,
}

impl SignalAction {
    pub fn of(signal: c_int) -> Self {
        let mut action = Self::default();
        // SAFETY: this only reads, into enough room.
        unsafe { sigaction(signal, None, Some(&mut action)) };
        action
    }

    /// `None` for `SIG_DFL` and `SIG_IGN`.
    pub fn handler(&self) -> Option<SignalHandler> {
        // SAFETY: any other address is a handler's. One that takes fewer arguments ignores the rest.
        (self.address > 1)
            .then(|| unsafe { core::mem::transmute::<usize, SignalHandler>(self.address) })
    }
}

unsafe extern "C" {
    pub static mut optind: c_int;

    pub fn __cxa_atexit(hook: extern "C" fn(), argument: usize, library: usize) -> c_int;
    pub fn __register_atfork(
        before: usize,
        parent: usize,
        child: extern "C" fn(),
        library: usize,
    ) -> c_int;
    safe fn _exit(status: c_int) -> !;
    pub fn calloc(count: usize, size: usize) -> *mut c_void;
    fn dladdr(address: *const c_void, found: &mut [*const c_char; 4]) -> c_int;
    pub fn dlinfo(library: *mut c_void, request: c_int, answer: *mut c_char) -> c_int;
    pub fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dprintf(descriptor: c_int, format: *const c_char, ...) -> c_int;
    pub fn fcntl(descriptor: c_int, command: c_int, ...) -> c_int;
    pub fn getenv(name: *const c_char) -> *const c_char;
    pub safe fn getpid() -> c_int;
    pub fn getrlimit(resource: c_int, limits: &mut [u64; 2]) -> c_int;
    pub fn printf(format: *const c_char, ...) -> c_int;
    fn pthread_attr_init(attributes: &mut Opaque) -> c_int;
    fn pthread_attr_setstacksize(attributes: &mut Opaque, size: usize) -> c_int;
    fn pthread_create(id: &mut usize, how: &Opaque, main: ThreadMain, argument: usize) -> c_int;
    pub fn pthread_join(id: usize, result: *mut *mut c_void) -> c_int;
    pub fn pthread_once(once: *mut c_int, work: extern "C" fn()) -> c_int;
    /// The oldest version cannot allocate, so `resolved` must have room for [`PATH_MAX`] bytes.
    pub fn realpath(path: *const c_char, resolved: *mut c_char) -> *mut c_char;
    pub fn sem_init(semaphore: *mut Opaque, is_shared: c_int, count: u32) -> c_int;
    pub fn sem_post(semaphore: *mut Opaque) -> c_int;
    pub fn sem_wait(semaphore: *mut Opaque) -> c_int;
    pub fn setlocale(category: c_int, name: *const c_char) -> *const c_char;
    pub fn setrlimit(resource: c_int, limits: &[u64; 2]) -> c_int;
    pub fn sigaction(
        signal: c_int,
        new: Option<&SignalAction>,
        old: Option<&mut SignalAction>,
    ) -> c_int;
    pub fn snprintf(buffer: *mut c_char, size: usize, format: *const c_char, ...) -> c_int;
    pub fn strdup(text: *const c_char) -> *const c_char;
    pub fn unsetenv(name: *const c_char) -> c_int;
}

/// Ends the process. An exported function has no way to return an error.
pub fn fail(what: &CStr, detail: &CStr) -> ! {
    // SAFETY: the format takes two C strings.
    unsafe { dprintf(STDERR, c"ERROR: %s%s\n".as_ptr(), what.as_ptr(), detail.as_ptr()) };
    _exit(1)
}

/// The path by which the library that holds `address` was opened.
pub fn file_at(address: *const c_void) -> *const c_char {
    let mut found = [core::ptr::null(); 4];
    // SAFETY: `dladdr` takes any address, and writes only to `found`.
    unsafe { dladdr(address, &mut found) };
    found[0]
}

/// # Safety
/// `library` is a handle that `dlsym` takes.
pub unsafe fn find(library: *mut c_void, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the caller vouches for the handle.
    let address = unsafe { dlsym(library, name.as_ptr()) };
    (!address.is_null()).then_some(address)
}

/// # Safety
/// `library` is a handle that `dlsym` takes, and `Function` is the type of the function `name`.
pub unsafe fn function<Function>(library: *mut c_void, name: &CStr) -> Function {
    // SAFETY: the caller vouches for both.
    match unsafe { find(library, name) } {
        // SAFETY: as above.
        Some(address) => unsafe { core::mem::transmute_copy(&address) },
        None => fail(c"this library or its Julia lacks the function ", name),
    }
}

/// Starts a thread with room for Julia's compiler, and returns its id.
pub fn spawn(main: ThreadMain) -> usize {
    const STACK_SIZE: usize = 64 << 20;
    let mut attributes = [0; 20];
    let mut id = 0;
    // SAFETY: the attributes are initialised before they are used.
    let error = unsafe {
        pthread_attr_init(&mut attributes);
        pthread_attr_setstacksize(&mut attributes, STACK_SIZE);
        pthread_create(&mut id, &attributes, main, 0)
    };
    if error != 0 {
        fail(c"no thread could be started", c"");
    }
    id
}
