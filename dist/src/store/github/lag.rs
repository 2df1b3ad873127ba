//! GitHub's reads can trail its writes by some seconds.

use std::time::{Duration, Instant};

use crate::Result;

/// How long a read may give the state from before a write.
const LONGEST: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(250);

/// Calls `read` until it finds what someone is known to have written, or until no lag explains that
/// it does not.
pub(super) fn wait_for<T>(mut read: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        let found = read()?;
        if found.is_some() || started.elapsed() > LONGEST {
            return Ok(found);
        }
        std::thread::sleep(PAUSE);
    }
}
