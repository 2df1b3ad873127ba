//! What every client of a server shares: one async runtime, one TLS stack, and a way to give up.
//!
//! The rest of jlkiln is blocking code, which calls [`block_on`] for each request.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::{Error, Result};

/// How long a server may stay silent.
pub(crate) const STALL: Duration = Duration::from_secs(20);
const USER_AGENT: &str = concat!("jlkiln/", env!("CARGO_PKG_VERSION"));
/// A signal handler can set a flag and do no more, so the flag is looked at this often.
const CANCEL_POLL: Duration = Duration::from_millis(100);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.expect("the system allows two more threads")
});

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(work)
}

/// Runs `work` in the background.
pub fn spawn(work: impl Future<Output = ()> + Send + 'static) {
    RUNTIME.spawn(work);
}

/// A flag that ends transfers once it is set. The default one is never set.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(pub Arc<AtomicBool>);

impl Interrupt {
    pub(crate) fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// As [`block_on`], but drops `work` as soon as the flag is set.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        block_on(async {
            let mut work = std::pin::pin!(work);
            loop {
                self.check()?;
                if let Ok(done) = tokio::time::timeout(CANCEL_POLL, &mut work).await {
                    return Ok(done);
                }
            }
        })
    }

    /// One read from a server, which may stall for [`STALL`] at most.
    pub(crate) fn read<T>(&self, read: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let limited = async { tokio::time::timeout(STALL, read).await? };
        self.block_on(limited).map_err(io::Error::other)?
    }
}

pub(crate) fn client_builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder().user_agent(USER_AGENT)
}

pub(crate) fn cannot_set_up(error: reqwest::Error) -> Error {
    Error::Unavailable(format!("cannot set up HTTPS: {}", causes(&error)))
}

/// A client for short calls to an API. It honours the proxy variables.
pub fn async_client() -> Result<reqwest::Client> {
    client_builder().timeout(STALL).build().map_err(cannot_set_up)
}

/// A client for long downloads, which may stall for [`STALL`] at most.
pub fn download_client() -> Result<reqwest::Client> {
    client_builder().connect_timeout(STALL).read_timeout(STALL).build().map_err(cannot_set_up)
}

/// Whether the server of `url` turns away whoever gives no credentials. `None` if it does not say.
pub fn needs_login(url: &str) -> Option<bool> {
    let client = async_client().ok()?;
    let status = block_on(async { client.get(url).send().await }).ok()?.status().as_u16();
    match status {
        200 => Some(false),
        // Some hosts do not admit that a private repository exists.
        401 | 403 | 404 => Some(true),
        _ => None,
    }
}

/// An error with its chain of causes, where network libraries put the useful part.
pub fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    let mut texts: Vec<String> = chain.map(ToString::to_string).collect();
    texts.dedup_by(|cause, said| said.contains(cause.as_str()));
    texts.join(": ")
}
