//! Trying again after a transient error, with longer and longer waits.

use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ExponentialBuilder};
use jlkiln_supervise::Cancel;

use crate::{Context, Error, Result};

const SHORTEST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(4);

impl Context {
    /// Sits out an outage of up to [`Context::patience`].
    pub fn wait_out_outage<T>(&self, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        for_up_to(self, self.patience, attempt)
    }
}

/// The error at the end of `limit` is no longer a transient one, so that no caller waits again.
pub fn for_up_to<T>(
    context: &Context,
    limit: Duration,
    attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let seconds = limit.as_secs();
    let mut outage_began = None;
    let may_go_on = |error: &Error| {
        let began = outage_began.get_or_insert_with(|| {
            context.warn(format_args!("{}. Waiting for up to {seconds} s.", sentence(error)));
            Instant::now()
        });
        began.elapsed() < limit
    };
    retry(&context.cancel, LONGEST_WAIT, may_go_on, attempt).map_err(|error| {
        if !error.is_transient() {
            return error;
        }
        Error::Infrastructure(format!("{}. That lasted for over {seconds} s.", sentence(&error)))
    })
}

/// Goes on until `stop` is requested.
pub fn until<T>(
    context: &Context,
    stop: &Cancel,
    longest_wait: Duration,
    attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut has_warned = false;
    let may_go_on = |error: &Error| {
        if !has_warned {
            context.warn(format_args!("{}. Trying until it answers.", sentence(error)));
            has_warned = true;
        }
        true
    };
    retry(stop, longest_wait, may_go_on, attempt)
}

/// Makes `count` attempts at most.
pub fn times<T>(context: &Context, count: usize, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut failures = 0;
    let may_go_on = |error: &Error| {
        failures += 1;
        if failures < count {
            context.warn(format_args!("{}. Trying again.", sentence(error)));
        }
        failures < count
    };
    retry(&context.cancel, LONGEST_WAIT, may_go_on, attempt)
}

/// The first attempt is made even after `stop`, so that a cancelled job can still say so.
fn retry<T>(
    stop: &Cancel,
    longest_wait: Duration,
    mut may_go_on: impl FnMut(&Error) -> bool,
    attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(SHORTEST_WAIT.min(longest_wait))
        .with_max_delay(longest_wait)
        .without_max_times();
    let sleeper = stop.clone();
    let result = attempt
        .retry(backoff)
        .sleep(move |wait| sleep(&sleeper, wait))
        .when(|error| error.is_transient() && !stop.is_requested() && may_go_on(error))
        .notify(|error, wait| tracing::debug!(%error, ?wait, "trying again"))
        .call();
    match result {
        Err(error) if error.is_transient() && stop.is_requested() => Err(Error::Cancelled),
        other => other,
    }
}

fn sleep(stop: &Cancel, wait: Duration) {
    let started = Instant::now();
    while !stop.is_requested() && started.elapsed() < wait {
        std::thread::sleep(wait.min(Duration::from_millis(50)));
    }
}

fn sentence(error: &Error) -> String {
    error.to_string().trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often `error` was returned before the retries gave up, and the error that they gave.
    fn tried(error: impl Fn() -> Error) -> (usize, Error) {
        let context = Context::from_environment(|_| {}).unwrap();
        let mut calls = 0;
        let last = for_up_to::<()>(&context, Duration::from_millis(300), || {
            calls += 1;
            Err(error())
        });
        (calls, last.unwrap_err())
    }

    #[test]
    fn the_type_of_an_error_decides_and_its_words_do_not() {
        let (calls, last) = tried(|| Error::Unavailable("no space in the server's cache".into()));
        assert!(calls > 1 && !last.is_transient(), "{calls} {last}");
        assert_eq!(tried(|| Error::DiskFull { folder: "/timed out".into() }).0, 1);
        assert_eq!(tried(|| jlkiln_dist::Error::Denied("try again".into()).into()).0, 1);
    }
}
