//! The stream of job messages, and the bucket of job states. The first client that has the right
//! creates them.

use async_nats::jetstream::context::{CreateStreamErrorKind, GetStreamError, GetStreamErrorKind};
use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy};
use async_nats::jetstream::{ErrorCode, kv};
use jlkiln_runner::{Error, Result};

use super::{Queue, subjects};
use crate::pipeline::staging::LIFETIME;

const STREAM: &str = "JLKILN";
const BUCKET: &str = "jlkiln";
/// In bytes.
const SIZES: [i64; 4] = [256 << 20, 64 << 20, 16 << 20, 4 << 20];
const ABOUT_SIZE: [ErrorCode; 3] = [
    ErrorCode::STREAM_MAX_BYTES_REQUIRED,
    ErrorCode::STREAM_MAX_STREAM_BYTES_EXCEEDED,
    ErrorCode::STORAGE_RESOURCES_EXCEEDED,
];

pub(super) struct Streams {
    pub jobs: stream::Stream,
    pub states: kv::Store,
}

fn configs() -> [stream::Config; 2] {
    let jobs = stream::Config {
        name: STREAM.into(),
        subjects: vec![format!("{}.>", subjects::JOBS)],
        retention: RetentionPolicy::WorkQueue,
        max_age: LIFETIME,
        ..Default::default()
    };
    // The stream under a bucket. The client's own call for making one fails on NATS 2.9.
    let states = stream::Config {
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
    [jobs, states]
}

fn is_absent(error: &GetStreamError) -> bool {
    let GetStreamErrorKind::JetStream(reply) = error.kind() else { return false };
    reply.error_code() == ErrorCode::STREAM_NOT_FOUND
}

/// The streams that the server does not have yet.
pub(super) fn missing(queue: &Queue) -> Result<Vec<stream::Config>> {
    let advice = "Is JetStream on (`nats-server -js`), and allowed for this account?";
    queue.call(async {
        let mut missing = Vec::new();
        for config in configs() {
            match queue.jetstream.get_stream(&config.name).await {
                Ok(_) => {}
                Err(error) if is_absent(&error) => missing.push(config),
                Err(error) => return Err(format!("{error}. {advice}").into()),
            }
        }
        Ok(missing)
    })
}

/// An account may demand a size for each stream, and limit it. Smaller ones are tried in turn.
fn create(queue: &Queue, mut config: stream::Config) -> Result<()> {
    let mut sizes = SIZES.into_iter();
    loop {
        let refusal = queue.call(async {
            let Err(error) = queue.jetstream.create_stream(config.clone()).await else {
                return Ok(None);
            };
            match error.kind() {
                // A cluster gives 503 while it chooses a leader.
                CreateStreamErrorKind::JetStream(reply) if reply.code() != 503 => Ok(Some(reply)),
                _ => Err(error.into()),
            }
        })?;
        let Some(refusal) = refusal else { return Ok(()) };
        // Another agent was quicker, and had more room.
        if refusal.error_code() == ErrorCode::STREAM_NAME_EXIST {
            return Ok(());
        }
        let size = sizes.next().filter(|_| ABOUT_SIZE.contains(&refusal.error_code()));
        config.max_bytes = size.ok_or_else(|| {
            Error::Infrastructure(format!(
                "{} will not create the stream {}: {refusal}. \
                 Give this account room for two JetStream streams on disk.",
                queue.server, config.name
            ))
        })?;
        // A full stream must refuse a job, and not drop an older one.
        config.discard = DiscardPolicy::New;
    }
}

/// Creates what is missing. A client that may not do so gets an error that is worth waiting out.
pub(super) fn open(queue: &Queue) -> Result<Streams> {
    for config in missing(queue)? {
        create(queue, config).map_err(|error| match error {
            Error::QueueDenied { .. } => Error::Unavailable(format!(
                "{} has no queue yet, and this client may not create it. \
                 Start an agent that may create streams",
                queue.server
            )),
            other => other,
        })?;
    }
    queue.call(async {
        Ok(Streams {
            jobs: queue.jetstream.get_stream(STREAM).await?,
            states: queue.jetstream.get_key_value(BUCKET).await?,
        })
    })
}
