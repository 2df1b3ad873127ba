//! The connection to the server, and notifications over it.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_nats::{Client, ConnectError, ConnectErrorKind, jetstream, rustls};
use futures_util::StreamExt;
use jlkiln_dist::store::network::{self, causes};
use jlkiln_runner::{Error, Result};

use super::Access;
use super::streams::{self, Streams};

const TIMEOUT: Duration = Duration::from_secs(5);

type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// A connection that comes back by itself. Its calls block, and fail while the server is away.
pub struct Queue {
    pub(super) client: Client,
    pub(super) jetstream: jetstream::Context,
    /// Its host and port, for messages.
    pub(super) server: String,
    /// The server reports a missing permission on the side, and leaves the request unanswered.
    violation: Arc<Mutex<Option<String>>>,
    /// Opened at first use, since a submitter may come before the agent that creates them.
    streams: OnceLock<Streams>,
}

impl Queue {
    pub fn connect(access: &Access, name: &str) -> Result<Self> {
        let (address, options) = access.options()?;
        let server = format!("{}:{}", address.host(), address.port());
        let violation = Arc::new(Mutex::new(None));
        let noted = Arc::clone(&violation);
        let options = options.name(name).ping_interval(Duration::from_secs(10));
        let options = options.event_callback(move |event| {
            note_violation(&noted, &event);
            async {}
        });
        let connected = network::block_on(options.connect(address));
        let client = connected.map_err(|error| cannot_connect(&server, &error))?;
        let jetstream = network::block_on(async { jetstream::new(client.clone()) });
        let queue = Self { client, jetstream, server, violation, streams: OnceLock::new() };
        // A server without JetStream, or a client that may not use it, is reported before any work.
        streams::missing(&queue)?;
        Ok(queue)
    }

    pub(super) fn call<T>(&self, request: impl Future<Output = Result<T, AnyError>>) -> Result<T> {
        let result = network::block_on(async { tokio::time::timeout(TIMEOUT, request).await? });
        result.map_err(|error| {
            let server = self.server.clone();
            match self.violation.lock().expect("no holder panics").take() {
                Some(reason) => Error::QueueDenied { server, reason },
                None => {
                    Error::Unavailable(format!("the queue at {server} failed: {}", causes(&*error)))
                }
            }
        })
    }

    /// Creates them if they are missing and this client may.
    pub(super) fn streams(&self) -> Result<&Streams> {
        if let Some(streams) = self.streams.get() {
            return Ok(streams);
        }
        let opened = streams::open(self)?;
        Ok(self.streams.get_or_init(|| opened))
    }

    /// After a failure, in case the server came back without its data.
    pub(super) fn restore_streams(&self) {
        if self.streams.get().is_some() {
            // A submitter may lack the right, and then waits for an agent to do it.
            let _ = streams::open(self);
        }
    }

    /// Grows each time that the connection comes back.
    pub(super) fn connections(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Relaxed)
    }

    /// Tells whoever listens on `subject`, if anyone does.
    pub(super) fn notify(&self, subject: String, text: &str) {
        let _ =
            self.call(async { Ok(self.client.publish(subject, text.to_owned().into()).await?) });
    }

    /// Passes on each notification on `subject`, for as long as `to` is received.
    pub(super) fn listen<T: Send + 'static>(
        &self,
        subject: String,
        to: Sender<T>,
        wrap: fn(String) -> T,
    ) -> Result<()> {
        let mut notifications = self.call(async { Ok(self.client.subscribe(subject).await?) })?;
        network::spawn(async move {
            while let Some(notification) = notifications.next().await {
                let text = String::from_utf8_lossy(&notification.payload).into();
                if to.send(wrap(text)).is_err() {
                    break;
                }
            }
        });
        Ok(())
    }
}

/// The protocol has no code for a missing permission, only these words.
fn note_violation(violation: &Mutex<Option<String>>, event: &async_nats::Event) {
    tracing::debug!(%event, "queue");
    let mut violation = violation.lock().expect("no holder panics");
    match event {
        async_nats::Event::ServerError(error)
            if error.to_string().to_lowercase().contains("violation") =>
        {
            *violation = Some(error.to_string());
        }
        async_nats::Event::Connected => *violation = None,
        _ => {}
    }
}

fn cannot_connect(server: &str, error: &ConnectError) -> Error {
    let reason = causes(error);
    match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            Error::QueueDenied { server: server.into(), reason }
        }
        _ if is_untrusted_certificate(error) => Error::Usage(format!(
            "the certificate of {server} is not trusted: {reason}. \
             Name the authority that signed it as `ca`."
        )),
        _ => Error::Unavailable(format!(
            "cannot reach {server}: {reason}. Check the address, and that the server has TLS."
        )),
    }
}

fn is_untrusted_certificate(error: &(dyn std::error::Error + 'static)) -> bool {
    let inner = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    let tls = inner.and_then(|inner| inner.downcast_ref::<rustls::Error>());
    matches!(tls, Some(rustls::Error::InvalidCertificate(_)))
        || error.source().is_some_and(is_untrusted_certificate)
}
