//! What makes an image a shared library that any program can call.
//!
//! `libNAME.so` holds this code, and exports a *slot* under the name of each of the project's
//! functions. The first call of any starts Julia. From then on, a slot jumps straight into the
//! image. `bin/NAME` is linked from the same object, and calls the library as a C program would.
//!
//! `image/build.rs` compiles this crate into one object file. It is linked against no libc, so that
//! the builder's sets no floor.
#![no_std]
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod caller;
mod faults;
mod folder;
mod host;
mod libc;
mod settings;
mod slots;
mod start;

#[cfg(embedded)]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo<'_>) -> ! {
    libc::fail(c"this library is damaged", c"")
}
