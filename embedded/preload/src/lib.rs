//! Makes a Julia that writes a cache, an image or kernels run the same way each time, down to its
//! addresses.
//!
//! A reproducible build names this library in `LD_PRELOAD`. In any other process of the build it
//! passes every call on. Each source of difference has a module:
//!
//! | Module | What would differ |
//! |---|---|
//! | `clock` | build ids, and the times that inference notes |
//! | `conditions`, `date`, `random` | the times that a package reads, and the numbers that it draws |
//! | `heap`, `mappings` | the addresses of objects, and so `objectid` and the order of tables |
//! | `collector` | what dead objects have left in the spare room of arrays |
//! | `padding`, `constants` | what the stack has left between the fields of objects |
//! | `libraries` | the addresses of the objects in loaded images |
//! | `threads`, `statics` | which of LLVM's threads gets which address |
//! | `input` | how a script is cut into reads |
//! | `children`, `events` | the pieces in which another program's output arrives, and when its end does |
//! | `processor` | `Sys.CPU_NAME`, and the cores that the process may use |
//! | `file_times` | the order in which Julia tries its own caches |
//! | `gpu_driver` | what a package finds when it looks for CUDA |
//!
//! `image/build.rs` compiles this crate. It is never part of a download.
#![cfg_attr(not(test), no_std)]
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]
// Only the embedded form exports its functions, and they are called by C alone.
#![cfg_attr(not(embedded), allow(dead_code))]

mod children;
mod clock;
mod collector;
mod conditions;
mod constants;
mod date;
mod events;
mod file_times;
mod glibc;
mod gpu_driver;
mod heap;
mod input;
mod kernel;
mod libraries;
mod lookup;
mod mappings;
mod padding;
mod process;
mod processor;
mod random;
mod statics;
mod threads;
mod waiting;

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[cfg(embedded)]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

static IS_ACTIVE: AtomicBool = AtomicBool::new(false);

/// Whether this process writes a cache, an image or kernels.
fn is_active() -> bool {
    IS_ACTIVE.load(Relaxed)
}

/// libjulia's constructor loads the rest of Julia and may run before this library's, so the first
/// `dlopen` comes here too.
extern "C" fn start() {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    if HAS_STARTED.swap(true, Relaxed) || !process::shapes_image() {
        return;
    }
    conditions::load();
    random::absorb(process::variable(b"JLKILN_SEED=").unwrap_or_default());
    if process::reads_script() {
        // The script names the package, so each gets a stream, and a build id, of its own.
        input::gather(random::absorb);
    }
    glibc::take_over();
    threads::enter_main();
    IS_ACTIVE.store(true, Relaxed);
}

/// Ends the process. `triage/rules` finds the cause in `message`.
fn stop(message: &str) -> ! {
    stop_with(&[message.as_bytes()])
}

fn stop_with(parts: &[&[u8]]) -> ! {
    kernel::write(kernel::STDERR, b"\nERROR: jlkiln-preload: ");
    parts.iter().for_each(|part| kernel::write(kernel::STDERR, part));
    kernel::write(kernel::STDERR, b"\n");
    kernel::exit(1)
}

#[cfg(embedded)]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo<'_>) -> ! {
    stop("this library met a fault of its own")
}
