//! A precompile process gets its script through a pipe, in as many reads as the scheduler likes.

use crate::kernel::{self, STDIN, number};

/// Makes the standard input a file with all that the pipe held, and shows that to `observe`.
pub fn gather(observe: fn(&[u8])) {
    // SAFETY: the name is a C string.
    let file = unsafe { kernel::call(number::MEMFD_CREATE, &[c"script".as_ptr() as usize, 0]) };
    let Ok(file) = usize::try_from(file) else { crate::stop("this kernel has no memfd_create") };
    let mut buffer = [0; 4096];
    while let bytes @ [_, ..] = kernel::read(STDIN, &mut buffer) {
        kernel::write(file, bytes);
        observe(bytes);
    }
    // SAFETY: these take no pointer, and nothing has used the standard input yet.
    unsafe {
        kernel::call(number::LSEEK, &[file, 0, 0]);
        kernel::call(number::DUP2, &[file, STDIN]);
        kernel::call(number::CLOSE, &[file]);
    }
}
