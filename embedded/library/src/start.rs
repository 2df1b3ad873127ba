//! Starting Julia, once, on a thread of its own.
//!
//! Julia's first thread must outlive every call, and run the event loop. The program's threads can
//! promise neither. Julia adopts each of those at its first call.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicI32, AtomicPtr, Ordering};

use crate::folder::{Path, folder_of, own_path};
use crate::host::HostState;
use crate::libc::{
    self, Opaque, RTLD_GLOBAL, RTLD_LAZY, RTLD_NOLOAD, SIGSEGV, SignalAction, fail, function,
};
use crate::{faults, settings, slots};

unsafe extern "C" {
    fn jl_atexit_hook(status: c_int);
    safe fn jl_is_initialized() -> c_int;
    fn jl_parse_opts(count: &mut c_int, words: &mut *mut *const c_char);
}

static ONCE: AtomicI32 = AtomicI32::new(0);
static mut HAS_STARTED: Opaque = [0; 20];
static IMAGE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
/// A child of `fork` has none of Julia's threads.
static OWNER: AtomicI32 = AtomicI32::new(0);

/// Returns once Julia runs, and this thread has entered it.
#[cfg_attr(embedded, unsafe(no_mangle))]
pub extern "C" fn jlkiln_start() {
    if ![0, libc::getpid()].contains(&OWNER.load(Ordering::Relaxed)) {
        fail(
            c"this library cannot be called in a child of fork, since its parent has started Julia. ",
            c"Make the first call after the fork, or start the child anew, as Python's \
              multiprocessing does with \"spawn\"",
        );
    }
    // SAFETY: `ONCE` is used for nothing else, and `image/julia/src/runtime/library.jl` defines the function.
    unsafe {
        libc::pthread_once(ONCE.as_ptr(), start);
        function::<extern "C" fn()>(IMAGE.load(Ordering::Acquire), c"jlkiln_enter")();
    }
}

extern "C" fn start() {
    // The loader gives every library the first libjulia that it has opened.
    let is_own_julia = folder_of(jl_is_initialized as *const c_void) == own_path(c".");
    if !is_own_julia || jl_is_initialized() != 0 {
        fail(c"a process can hold only one Julia, and this one has loaded another", c"");
    }
    OWNER.store(libc::getpid(), Ordering::Relaxed);
    let host = HostState::save();
    let programs_handler = SignalAction::of(SIGSEGV);
    // SAFETY: only this thread and the new one use the semaphore.
    unsafe {
        libc::sem_init(&raw mut HAS_STARTED, 0, 0);
        libc::spawn(run_julia);
        // A signal may end the wait early.
        while libc::sem_wait(&raw mut HAS_STARTED) != 0 {}
    }
    host.restore();
    // SAFETY: this runs once, the library is never unloaded, and the image is open.
    unsafe {
        faults::share_with(&programs_handler);
        libc::__register_atfork(0, 0, slots::disconnect_all, 0);
        libc::__cxa_atexit(stop, 0, 0);
        for (slot, exported) in settings::functions().enumerate() {
            slots::connect(slot, function(IMAGE.load(Ordering::Acquire), exported.name));
        }
    }
}

extern "C" fn run_julia(_: *mut c_void) -> *mut c_void {
    let programs = own_path(c"../bin");
    let image_file = own_path(c"julia/sys.so");
    // SAFETY: this is how a program embeds Julia, and no other thread has done so. Julia keeps both
    // paths, and this function never returns.
    unsafe {
        // Compiled code looks for Julia's functions among the global ones, and Python opens a
        // library as a local one.
        let julia_file = libc::file_at(jl_is_initialized as *const c_void);
        let julia = libc::dlopen(julia_file, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
        set_flags();
        let name = match libc::find(julia, c"jl_init_with_image_file") {
            Some(_) => c"jl_init_with_image_file",
            None => c"jl_init_with_image",
        };
        function::<extern "C" fn(&Path, &Path)>(julia, name)(&programs, &image_file);
        let image = libc::dlopen(image_file.as_ptr(), RTLD_LAZY | RTLD_NOLOAD);
        let serve = function::<extern "C" fn() -> !>(image, c"jlkiln_serve");
        IMAGE.store(image, Ordering::Release);
        libc::sem_post(&raw mut HAS_STARTED);
        serve()
    }
}

/// # Safety
/// Julia has not started.
unsafe fn set_flags() {
    let count = settings::julia_flags().count();
    if count == 0 {
        return;
    }
    // SAFETY: there is room for the program's name, the flags, two more words and a null. Julia may
    // keep them, so they are never freed.
    unsafe {
        let mut words: *mut *const c_char = libc::calloc(count + 4, size_of::<usize>()).cast();
        if words.is_null() {
            fail(c"out of memory", c"");
        }
        // The author's number of threads is only a default.
        let threads = libc::getenv(c"JULIA_NUM_THREADS".as_ptr());
        let has_threads = !threads.is_null() && *threads != 0;
        let users = has_threads.then_some([c"--threads".as_ptr(), threads]).into_iter().flatten();
        let flags = [c"julia"].into_iter().chain(settings::julia_flags()).map(CStr::as_ptr);
        let mut length = 0;
        for word in flags.chain(users) {
            words.add(length as usize).write(word);
            length += 1;
        }
        libc::optind = 1;
        jl_parse_opts(&mut length, &mut words);
    }
}

/// Runs Julia's `atexit` hooks and finalizers, and flushes its streams.
extern "C" fn stop() {
    if OWNER.load(Ordering::Relaxed) == libc::getpid() {
        // SAFETY: Julia runs in this process, and lets any thread call this.
        unsafe { jl_atexit_hook(0) };
    }
}
