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
pub mod submit;
pub(crate) mod tickets;

use std::future::Future;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy};
use async_nats::jetstream::{self, kv};
use async_nats::{Client, ConnectErrorKind};
use futures_util::StreamExt;
use jlkiln_dist::store::causes;
use tokio::runtime::Runtime;

pub use self::access::Access;
pub use self::lane::Repository;
use crate::staging::LIFETIME;
use crate::{Error, Result};

const STREAM: &str = "JLKILN";
const BUCKET: &str = "jlkiln";
const TIMEOUT: Duration = Duration::from_secs(5);

type Fault = Box<dyn std::error::Error + Send + Sync>;

/// A connection that comes back by itself. Its calls block, and fail while the server is away.
pub struct Queue {
    link: Link,
    jobs: stream::Stream,
    board: kv::Store,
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

    /// Finds the stream and the bucket, or creates them.
    fn prepare(&self) -> Result<(stream::Stream, kv::Store)> {
        self.call(async {
            let jobs = stream::Config {
                name: STREAM.into(),
                subjects: vec![format!("{}.>", lane::JOBS)],
                retention: RetentionPolicy::WorkQueue,
                max_age: LIFETIME,
                ..Default::default()
            };
            let advice = |error| format!("{error}. Is JetStream on (`nats-server -js`), and allowed for this account?");
            let jobs = self.jetstream.get_or_create_stream(jobs).await.map_err(advice)?;
            // The stream under a bucket. The client's own call for making one fails on NATS 2.9.
            let board = stream::Config {
                name: format!("KV_{BUCKET}"),
                subjects: vec![format!("$KV.{BUCKET}.>")],
                max_messages_per_subject: 1,
                max_age: LIFETIME,
                discard: DiscardPolicy::New,
                allow_rollup: true,
                deny_delete: true,
                allow_direct: true,
                ..Default::default()
            };
            self.jetstream.get_or_create_stream(board).await?;
            Ok((jobs, self.jetstream.get_key_value(BUCKET).await?))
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
        let (jobs, board) = link.prepare()?;
        Ok(Self { link, jobs, board })
    }

    /// After a failure, in case the server came back without its data.
    pub(crate) fn repair(&self) {
        // A submitter may lack the right, and then waits for an agent to do it.
        let _ = self.link.prepare();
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
