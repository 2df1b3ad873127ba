//! Ctrl-C and its relatives.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jlkiln_agent::{Cancel, Context, Result};
use signal_hook::consts::signal;
use signal_hook::flag;

use crate::failure::Code;

#[cfg(unix)]
const INTERRUPTS: [c_int; 3] = [signal::SIGINT, signal::SIGTERM, signal::SIGHUP];
#[cfg(windows)]
const INTERRUPTS: [c_int; 3] = [signal::SIGINT, signal::SIGTERM, signal::SIGBREAK];

/// How long work that starts no process, such as an upload, gets to notice an interrupt.
const PATIENCE: Duration = Duration::from_secs(8);

fn wait_for(flag: &AtomicBool) {
    while !flag.load(Ordering::Relaxed) {
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn exit_soon() {
    std::thread::sleep(PATIENCE);
    std::process::exit(Code::Interrupted as i32);
}

/// Makes the first signal end every child and unwind. A second one exits at once, which is safe too:
/// the children die with this process, and every file is written in one step.
pub fn cancel_on_interrupt(context: &Context) -> Result<()> {
    for signal in INTERRUPTS {
        flag::register_conditional_shutdown(signal, Code::Interrupted as i32, Arc::clone(&context.cancel.0))?;
        flag::register(signal, Arc::clone(&context.cancel.0))?;
    }
    let cancel = context.cancel.clone();
    std::thread::spawn(move || {
        wait_for(&cancel.0);
        exit_soon();
    });
    Ok(())
}

/// Makes the first signal request what this returns, and the second cancel `context`.
pub fn drain_on_interrupt(context: &Context) -> Result<Cancel> {
    let (signalled, drain) = (Arc::new(AtomicBool::new(false)), Cancel::default());
    for signal in INTERRUPTS {
        flag::register(signal, Arc::clone(&signalled))?;
    }
    let stages = [drain.clone(), context.cancel.clone()];
    std::thread::spawn(move || {
        for stage in stages {
            wait_for(&signalled);
            signalled.store(false, Ordering::Relaxed);
            stage.request();
        }
        exit_soon();
    });
    Ok(drain)
}

/// Leaves Ctrl-C to the program that is about to share this console.
pub fn leave_to_child() -> Result<()> {
    for signal in INTERRUPTS.into_iter().filter(|_| cfg!(windows)) {
        flag::register(signal, Arc::default())?;
    }
    Ok(())
}
