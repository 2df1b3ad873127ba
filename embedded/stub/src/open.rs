//! Finding a donor's file, and making sure that it is the right one.

use core::ffi::{CStr, c_char, c_int, c_void};

use jlkiln_layout::Layout;

use crate::chain::Donor;
use crate::image::Image;
use crate::libc::{self, PATH_MAX};
use crate::{julia, refusal, targets};

/// A donor that is loaded.
pub struct Opened {
    pub image: Image,
    /// The number of the CPU target to run.
    pub target: usize,
}

/// The folder that donors' paths start from. They lie beside the image itself, not beside a link to it.
///
/// # Safety
/// `own_file` must be the path of this image.
pub unsafe fn own_folder(own_file: *const c_char, buffer: &mut [c_char; PATH_MAX]) -> &[u8] {
    buffer[0] = 0;
    // SAFETY: the buffer has the size that `realpath` needs, and is left with a final zero.
    unsafe {
        libc::realpath(own_file, buffer.as_mut_ptr());
        parent(CStr::from_ptr(buffer.as_ptr()).to_bytes())
    }
}

/// Ends the process if the donor is not there, or is not the file that the image was built with.
///
/// # Safety
/// `layout` must be that of the running Julia.
pub unsafe fn donor(layout: &'static Layout, donor: &Donor, own_folder: &[u8]) -> Opened {
    let mut buffer = [0; 2 * PATH_MAX];
    // SAFETY: the caller vouches for the layout, by which the donor was read.
    let path = unsafe { path_of(donor, own_folder, &mut buffer) };
    let refuse = |fault| -> ! { refusal::wrong_donor(path, fault, *donor.is_julias_own) };
    // The loader maps a file that was cut short without complaint, and the process dies on the
    // first missing page.
    match is_whole(path) {
        None => refuse(c"cannot be opened"),
        Some(false) => refuse(c"is damaged"),
        Some(true) => {}
    }
    // SAFETY: a Julia image runs no code when it is opened, and its tables are read only once it is
    // recognised.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY);
        if library.is_null() || !is_same_build(donor, library) {
            refuse(c"is not the file that it was built with");
        }
        let image = Image::new(layout, libc::dlsym(library, c"jl_image_pointers".as_ptr()).cast());
        let Some(target) = targets::best(image.targets()) else {
            refusal::unsupported_processor(path)
        };
        Opened { image, target }
    }
}

unsafe fn path_of<'a>(donor: &Donor, own_folder: &[u8], buffer: &'a mut [c_char]) -> &'a CStr {
    // SAFETY: `snprintf` is told the buffer's size, and leaves it with a final zero.
    unsafe {
        let folder = if *donor.is_julias_own {
            CStr::from_ptr(julia::jl_get_libdir()).to_bytes()
        } else {
            own_folder
        };
        let name = donor.path.as_c_str().as_ptr();
        let format = c"%.*s/%s".as_ptr();
        libc::snprintf(
            buffer.as_mut_ptr(),
            buffer.len(),
            format,
            folder.len() as c_int,
            folder.as_ptr(),
            name,
        );
        CStr::from_ptr(buffer.as_ptr())
    }
}

fn parent(path: &[u8]) -> &[u8] {
    let last_slash = path.iter().rposition(|byte| *byte == b'/');
    &path[..last_slash.unwrap_or(0)]
}

/// Whether the ELF file at `path` is as long as its header says. `None` if it cannot be opened.
fn is_whole(path: &CStr) -> Option<bool> {
    const SECTION_TABLE_OFFSET: usize = 5;
    let mut header = [0_u64; 8];
    // SAFETY: the path ends in a zero.
    let file = unsafe { libc::open(path.as_ptr(), libc::O_RDONLY_CLOEXEC) };
    if file < 0 {
        return None;
    }
    // SAFETY: no more is read than `header` holds.
    unsafe { libc::read(file, header.as_mut_ptr().cast(), size_of_val(&header)) };
    let size = libc::lseek(file, 0, libc::SEEK_END);
    libc::close(file);
    // The table of sections comes after all that is mapped.
    Some(header[SECTION_TABLE_OFFSET] < size as u64)
}

/// Each build of Julia or of a package draws a new id, so the id stands for the code as well.
unsafe fn is_same_build(donor: &Donor, library: *mut c_void) -> bool {
    // SAFETY: the id is read only from a heap that is large enough to hold it.
    unsafe {
        let size = libc::dlsym(library, c"jl_system_image_size".as_ptr()).cast::<usize>();
        let heap = libc::dlsym(library, c"jl_system_image_data".as_ptr()).cast::<u64>();
        !size.is_null()
            && !heap.is_null()
            && *size == *donor.heap_size
            && heap.byte_add(*donor.build_id_offset).read_unaligned() == *donor.build_id
    }
}
