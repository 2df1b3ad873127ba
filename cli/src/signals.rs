//! Ctrl-C and its relatives.

use std::sync::Arc;

use jlkiln_agent::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

use crate::failure::Code;

/// How long work that starts no process, such as an upload, gets to notice an interrupt.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(8);

/// Makes the first signal end every child and unwind. A second one exits at once, which is safe too:
/// the children die with this process, and every file is written in one step.
pub fn cancel_on_interrupt(context: &Context) -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        flag::register_conditional_shutdown(signal, Code::Interrupted as i32, Arc::clone(&context.cancel.0))?;
        flag::register(signal, Arc::clone(&context.cancel.0))?;
    }
    let cancel = context.cancel.clone();
    std::thread::spawn(move || {
        while !cancel.is_requested() {
            std::thread::sleep(std::time::Duration::from_millis(250));
        }
        std::thread::sleep(PATIENCE);
        std::process::exit(Code::Interrupted as i32);
    });
    Ok(())
}
