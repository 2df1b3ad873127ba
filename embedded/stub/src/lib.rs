//! The start-up stub of a chained image.
//!
//! A chained image holds all of Julia's objects, but only the machine code that was new. The rest
//! lies in its *donors*: Julia's own `sys.so`, and the package images. Once Julia has restored the
//! objects, and before any Julia code runs, the stub opens each donor and connects its code to
//! those objects.
//!
//! A whole image has the stub too, but only for [`frames`].
//!
//! `image/build.rs` compiles this crate into one object file, which a build links into the image.
//! It calls only libjulia and libc, whose functions the loader finds in the running Julia.
#![no_std]
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod attach;
mod chain;
pub mod frames;
mod hook;
mod image;
mod julia;
mod libc;
mod open;
mod refusal;
mod targets;

use core::ffi::c_void;

use jlkiln_layout::Layout;

use crate::chain::Chain;
use crate::image::Image;

/// The initialiser of a chained image.
///
/// # Safety
/// Only the loader may call it, while Julia opens the image.
#[cfg_attr(embedded, unsafe(no_mangle))]
pub unsafe extern "C" fn jlkiln_attach_donors() {
    // SAFETY: Julia has one thread until its image is restored.
    unsafe { hook::when_restored(attach_donors) };
}

/// The initialiser of the library from which Julia 1.10 and 1.11 write a chained image.
///
/// They ignore all machine code while they write a sysimage, but not while they write a package
/// image. So Julia is told that it does the latter, until its stock image is restored.
///
/// # Safety
/// Only the loader may call it, while Julia opens the library.
#[cfg_attr(embedded, unsafe(no_mangle))]
pub unsafe extern "C" fn jlkiln_keep_machine_code() {
    // SAFETY: the build has checked where the option lies, and Julia has one thread.
    unsafe {
        julia::set_incremental(layout(), true);
        hook::when_restored(|_| julia::set_incremental(layout(), false));
    }
}

fn layout() -> &'static Layout {
    Layout::of(julia::series()).unwrap_or_else(|| refusal::unknown_julia())
}

/// `restored` is the address of the library whose objects Julia has just restored.
unsafe fn attach_donors(restored: *mut c_void) {
    let own = libc::library_at(attach_donors as *const c_void);
    // Julia was told to ignore this image's machine code, and has gone on to load a package.
    if own.base != restored {
        return;
    }
    // SAFETY: the image's objects are restored, and the image process has put the chain among them.
    unsafe {
        let own_image = Image::new(layout(), &raw const julia::jl_image_pointers);
        let chain = Chain::find(layout());
        if chain.julia_version.as_c_str() != julia::version() {
            refusal::other_version(chain.julia_version.as_c_str());
        }
        let mut buffer = [0; libc::PATH_MAX];
        let own_folder = open::own_folder(own.file, &mut buffer);
        // A donor calls only into those before it.
        for donor in chain.donors.items() {
            attach::donor(donor, open::donor(layout(), donor, own_folder), own_image);
        }
        attach::new_code(own_image, chain);
    }
}

#[cfg(embedded)]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo<'_>) -> ! {
    refusal::unknown_julia()
}
