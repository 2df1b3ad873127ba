//! The job queue on NATS JetStream.
//!
//! A stream holds one ticket for each job, on the subject of the lane that says which machines can take it. A
//! key-value bucket, the board, holds each job's state. Every change there is a compare-and-swap, which is what
//! gives a job exactly one result however often its ticket is delivered. Plain messages only make things prompt:
//! if one is lost, the next poll finds the same news.

mod access;
pub(crate) mod board;
mod dispatch;
pub(crate) mod lane;
pub mod roll;
mod streams;
pub mod submit;
pub(crate) mod tickets;

use std::future::Future;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_nats::{Client, ConnectErrorKind, jetstream};
use futures_util::StreamExt;
use jlkiln_dist::store::causes;
use tokio::runtime::Runtime;

pub use self::access::Access;
pub use self::lane::Repository;
use self::streams::Streams;
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(5);

type Fault = Box<dyn std::error::Error + Send + Sync>;

/// A connection that comes back by itself. Its calls block, and fail while the server is away.
pub struct Queue {
    link: Link,
    /// Opened at first use, since a submitter may come before the agent that creates them.
    streams: OnceLock<Streams>,
}

struct Link {
    client: Client,
    jetstream: jetstream::Context,
    server: String,
    /// The server reports a missing permission on the side, and leaves the request unanswered.
    complaint: Arc<Mutex<Option<String>>>,
    runtime: Runtime,
}

fn denied(server: &str, reason: &str) -> Error {
    let advice = "Check the NATS credentials, and what they are permitted to do.";
    jlkiln_dist::Error::Denied(format!("{server} refused this client: {reason}. {advice}")).into()
}

impl Link {
    fn call<T>(&self, request: impl Future<Output = Result<T, Fault>>) -> Result<T> {
        let outcome = self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, request).await? });
        outcome.map_err(|fault| match self.complaint.lock().expect("no holder panics").take() {
            Some(complaint) => denied(&self.server, &complaint),
            None => Error::Infrastructure(format!("the queue at {} failed: {}", self.server, causes(&*fault))),
        })
    }
}

impl Queue {
    pub fn connect(access: &Access, name: &str) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (address, options) = access.options()?;
        let (server, complaint) = (format!("{}:{}", address.host(), address.port()), Arc::new(Mutex::new(None)));
        let noted = Arc::clone(&complaint);
        let options = options.name(name).ping_interval(Duration::from_secs(10)).event_callback(move |event| {
            match event {
                async_nats::Event::ServerError(error) if error.to_string().to_lowercase().contains("violation") => {
                    *noted.lock().expect("no holder panics") = Some(error.to_string());
                }
                async_nats::Event::Connected => *noted.lock().expect("no holder panics") = None,
                _ => {}
            }
            async {}
        });
        let client = runtime.block_on(options.connect(address)).map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                denied(&server, &causes(&error))
            }
            _ if causes(&error).contains("certificate") => Error::Usage(format!(
                "the certificate of {server} is not trusted: {}. Name the authority that signed it as `ca`.",
                causes(&error)
            )),
            _ => Error::Infrastructure(format!(
                "cannot reach {server}: {}. Check the address, and that the server has TLS.",
                causes(&error)
            )),
        })?;
        let jetstream = runtime.block_on(async { jetstream::new(client.clone()) });
        let link = Link { client, jetstream, server, complaint, runtime };
        // A server without JetStream, or a client that may not use it, is reported before any work is done.
        streams::missing(&link)?;
        Ok(Self { link, streams: OnceLock::new() })
    }

    fn streams(&self) -> Result<&Streams> {
        if let Some(streams) = self.streams.get() {
            return Ok(streams);
        }
        let opened = streams::open(&self.link)?;
        Ok(self.streams.get_or_init(|| opened))
    }

    /// Creates the streams now, for the submitters that may not.
    pub(crate) fn set_up(self) -> Result<Self> {
        self.streams()?;
        Ok(self)
    }

    /// After a failure, in case the server came back without its data.
    pub(crate) fn repair(&self) {
        if self.streams.get().is_some() {
            // A submitter may lack the right, and then waits for an agent to do it.
            let _ = streams::open(&self.link);
        }
    }

    /// Grows each time that the connection comes back.
    pub(crate) fn connections(&self) -> u64 {
        self.link.client.statistics().connects.load(Ordering::Relaxed)
    }

    /// Tells whoever listens on `subject`, if anyone does.
    pub(crate) fn ring(&self, subject: String, text: &str) {
        let _ = self.link.call(async { Ok(self.link.client.publish(subject, text.to_owned().into()).await?) });
    }

    /// Passes on what is rung on `subject`, for as long as `to` is received.
    pub(crate) fn listen<T: Send + 'static>(
        &self,
        subject: String,
        to: Sender<T>,
        wrap: fn(String) -> T,
    ) -> Result<()> {
        let mut rings = self.link.call(async { Ok(self.link.client.subscribe(subject).await?) })?;
        self.link.runtime.spawn(async move {
            while let Some(ring) = rings.next().await
                && to.send(wrap(String::from_utf8_lossy(&ring.payload).into())).is_ok()
            {}
        });
        Ok(())
    }
}
