//! The messages that hand jobs to agents.

use std::path::PathBuf;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{AckKind, Message};
use futures_util::{StreamExt, TryStreamExt};
use jlkiln_matrix::Digest;
use jlkiln_runner::Result;
use serde::{Deserialize, Serialize};

use super::subjects::{JOBS, JobSubject};
use super::{Queue, Repository};
use crate::pipeline::wire;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct JobMessage {
    /// The name of the job's state.
    pub name: String,
    /// The job's file in staging. An empty job has none.
    pub job: Option<Digest>,
    /// This and `source_folders` are copied from the order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_pass: Option<Digest>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub source_folders: Vec<PathBuf>,
}

/// A message that this agent holds. Unless it says something within `lease`, another agent gets it.
pub(super) struct Delivery {
    message: Message,
    pub sequence: u64,
    pub lease: Duration,
}

impl Delivery {
    pub fn content(&self) -> Result<JobMessage> {
        wire::decode("a job's message", &self.message.payload)
    }
}

/// Where an agent pulls the messages of one subject.
pub(super) struct Consumer(PullConsumer);

fn consumer_name(subject: &JobSubject) -> String {
    Digest::of(subject.name()).short()
}

impl Queue {
    /// A subject has one consumer, which all its agents share. NATS 2.9 allows a consumer only one
    /// subject.
    pub(super) fn create_consumer(&self, subject: &JobSubject, lease: Duration) -> Result<()> {
        let config = pull::Config {
            durable_name: Some(consumer_name(subject)),
            filter_subject: subject.name(),
            ack_policy: AckPolicy::Explicit,
            ack_wait: lease,
            max_ack_pending: -1,
            ..Default::default()
        };
        let jobs = &self.streams()?.jobs;
        self.call(async { Ok(jobs.create_consumer(config).await.map(drop)?) })
    }

    /// The server drops a message that it has just had for the same `revision` of the job.
    pub(super) fn send(
        &self,
        subject: &JobSubject,
        message: &JobMessage,
        revision: u64,
    ) -> Result<()> {
        let id = format!("{}.{}.{revision}", subject.repository, message.name);
        let message = PublishMessage::build().payload(wire::encode(message).into()).message_id(id);
        self.call(async {
            Ok(self.jetstream.send_publish(subject.name(), message).await?.await.map(drop)?)
        })
    }

    /// The subjects of `repository` that hold a message.
    pub(super) fn subjects_with_jobs(&self, repository: &Repository) -> Result<Vec<JobSubject>> {
        let jobs = &self.streams()?.jobs;
        let subjects: Vec<(String, usize)> = self.call(async {
            Ok(jobs
                .info_with_subjects(format!("{JOBS}.{}.>", repository.token()))
                .await?
                .try_collect()
                .await?)
        })?;
        Ok(subjects.iter().filter_map(|(subject, _)| JobSubject::parse(subject)).collect())
    }

    pub(super) fn consumer(&self, subject: &JobSubject) -> Result<Consumer> {
        let jobs = &self.streams()?.jobs;
        self.call(async { Ok(Consumer(jobs.get_consumer(&consumer_name(subject)).await?)) })
    }

    /// The next message, if one is waiting now.
    pub(super) fn take(&self, Consumer(consumer): &Consumer) -> Result<Option<Delivery>> {
        self.call(async {
            let Some(message) =
                consumer.fetch().max_messages(1).messages().await?.next().await.transpose()?
            else {
                return Ok(None);
            };
            Ok(Some(Delivery {
                sequence: message.info()?.stream_sequence,
                lease: consumer.cached_info().config.ack_wait,
                message,
            }))
        })
    }

    /// If this is lost, the message comes again, and the job's state says what to do with it.
    pub(super) fn acknowledge(&self, delivery: &Delivery, kind: AckKind) {
        let _ = self.call(async {
            delivery.message.ack_with(kind).await?;
            Ok(self.client.flush().await?)
        });
    }
}
