//! Ctrl-C and its relatives.

use std::ffi::c_int;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jlkiln_runner::{Cancel, Context, Result};
use signal_hook::consts::signal;
use signal_hook::flag;

use crate::exit::ExitCode;

#[cfg(unix)]
const INTERRUPTS: [c_int; 3] = [signal::SIGINT, signal::SIGTERM, signal::SIGHUP];
#[cfg(windows)]
const INTERRUPTS: [c_int; 3] = [signal::SIGINT, signal::SIGTERM, signal::SIGBREAK];

/// How long work that cannot be interrupted, such as packing, gets to end by itself.
const GRACE: Duration = Duration::from_secs(8);

fn wait_for(flag: &AtomicBool) {
    while !flag.load(Ordering::Relaxed) {
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn exit_soon() {
    std::thread::sleep(GRACE);
    std::process::exit(ExitCode::Interrupted as i32);
}

/// Makes the first signal end every child and unwind. A second one exits at once, which is safe
/// too: the children die with this process, and every file is written in one step.
pub fn cancel_on_interrupt(context: &Context) -> Result<()> {
    for signal in INTERRUPTS {
        flag::register_conditional_shutdown(
            signal,
            ExitCode::Interrupted as i32,
            Arc::clone(&context.cancel.0),
        )?;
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
    let signalled = Arc::new(AtomicBool::new(false));
    let drain = Cancel::default();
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
    if cfg!(windows) {
        for signal in INTERRUPTS {
            flag::register(signal, Arc::default())?;
        }
    }
    Ok(())
}

/// Keeps this process alive until a child has ended. What it returns hands that child the requests
/// to end. A terminal sends its own signals to both.
#[cfg(unix)]
pub fn pass_on() -> Result<impl FnOnce(&Child)> {
    use rustix::process::{Pid, Signal, kill_process};

    let mut signals = signal_hook::iterator::Signals::new(INTERRUPTS)?;
    Ok(move |child: &Child| {
        let child = Pid::from_child(child);
        std::thread::spawn(move || {
            for received in signals.forever().filter(|received| *received != signal::SIGINT) {
                let _ = Signal::from_named_raw(received).map(|it| kill_process(child, it));
            }
        });
    })
}

#[cfg(windows)]
pub fn pass_on() -> Result<impl FnOnce(&Child)> {
    leave_to_child()?;
    Ok(|_: &Child| {})
}

/// What a shell reports for a program that ended with `status`.
pub fn exit_code(status: ExitStatus) -> i32 {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return 128 + signal;
    }
    status.code().unwrap_or(1)
}
