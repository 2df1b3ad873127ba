//! System calls. They go past libc, many of whose functions this library stands in for.

use core::arch::asm;
use core::ffi::{CStr, c_int};

pub const PAGE: usize = 4096;
pub const STDIN: usize = 0;
pub const STDERR: usize = 2;
pub const OPEN_TO_READ: usize = 0;
pub const OPEN_TO_APPEND: usize = 0o2001;
pub const READ_WRITE: usize = 3;
pub const MAP_PRIVATE: usize = 0x2;
/// Private and anonymous, with no swap space set aside.
pub const MAP_MEMORY: usize = 0x4022;
pub const MAP_FIXED_NOREPLACE: usize = 0x10_0000;
pub const NO_FILE: usize = usize::MAX;

pub mod number {
    pub const READ: usize = 0;
    pub const WRITE: usize = 1;
    pub const OPEN: usize = 2;
    pub const CLOSE: usize = 3;
    pub const LSEEK: usize = 8;
    pub const MMAP: usize = 9;
    pub const MPROTECT: usize = 10;
    pub const MUNMAP: usize = 11;
    pub const SCHED_YIELD: usize = 24;
    pub const MADVISE: usize = 28;
    pub const DUP2: usize = 33;
    pub const NANOSLEEP: usize = 35;
    pub const FUTEX: usize = 202;
    pub const CLOCK_GETTIME: usize = 228;
    pub const EXIT_GROUP: usize = 231;
    pub const WAITID: usize = 247;
    pub const EPOLL_PWAIT: usize = 281;
    pub const GETRANDOM: usize = 318;
    pub const MEMFD_CREATE: usize = 319;
    pub const STATX: usize = 332;
}

/// An error comes back as the negative of its number.
///
/// # Safety
/// The arguments must be what the call expects.
pub unsafe fn call(number: usize, arguments: &[usize]) -> isize {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
    result
}

/// The result of a call as libc gives it: -1 for an error, with the number in `errno`.
pub fn as_libc(result: isize) -> isize {
    unsafe extern "C" {
        safe fn __errno_location() -> *mut c_int;
    }
    if !(-4095..0).contains(&result) {
        return result;
    }
    // SAFETY: this is the thread's own `errno`.
    unsafe { __errno_location().write(-result as c_int) };
    -1
}

/// Has `work` use the file, unless that cannot be opened. It is never left open, since that would
/// change the numbers of the process's own files.
pub fn with_file<T>(path: &CStr, access: usize, work: impl FnOnce(usize) -> T) -> Option<T> {
    // SAFETY: the path is a C string.
    let opened = unsafe { call(number::OPEN, &[path.as_ptr() as usize, access]) };
    let file = usize::try_from(opened).ok()?;
    let result = work(file);
    // SAFETY: the file was opened here.
    unsafe { call(number::CLOSE, &[file]) };
    Some(result)
}

/// Returns what was read, which is nothing at the end or on an error.
pub fn read(file: usize, buffer: &mut [u8]) -> &[u8] {
    // SAFETY: the buffer has this length.
    let count = unsafe { call(number::READ, &[file, buffer.as_mut_ptr() as usize, buffer.len()]) };
    &buffer[..count.max(0) as usize]
}

pub fn write(file: usize, bytes: &[u8]) {
    // SAFETY: the buffer has this length.
    unsafe { call(number::WRITE, &[file, bytes.as_ptr() as usize, bytes.len()]) };
}

pub fn exit(code: usize) -> ! {
    loop {
        // SAFETY: it takes no pointer.
        unsafe { call(number::EXIT_GROUP, &[code]) };
    }
}

/// libuv makes these two calls by their numbers.
#[cfg_attr(embedded, unsafe(no_mangle))]
unsafe extern "C" fn syscall(
    number: usize,
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
    fifth: usize,
    sixth: usize,
) -> isize {
    let arguments = [first, second, third, fourth, fifth, sixth];
    // SAFETY: the arguments are passed on as they came.
    unsafe {
        match number {
            number::GETRANDOM => crate::random::getrandom(first as _, second, third as _),
            number::STATX => as_libc(crate::file_times::statx(arguments)),
            _ => as_libc(call(number, &arguments)),
        }
    }
}
