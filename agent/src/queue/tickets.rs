//! The messages that hand jobs to agents.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{AckKind, Message};
use futures_util::{StreamExt, TryStreamExt};
use jlkiln_matrix::Digest;
use serde::{Deserialize, Serialize};

use super::lane::{JOBS, Lane};
use super::{Queue, Repository};
use crate::{Result, wire};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ticket {
    /// The job's name on the board.
    pub name: String,
    /// The job's file in staging. An empty job has none.
    pub job: Option<Digest>,
}

/// A ticket that this agent holds. Unless it says something within `lease`, another agent gets it.
pub(crate) struct Delivery {
    message: Message,
    pub sequence: u64,
    pub lease: Duration,
}

impl Delivery {
    pub fn ticket(&self) -> Result<Ticket> {
        wire::decode("a ticket", &self.message.payload)
    }
}

/// An agent's end of a lane.
pub(crate) struct Outlet(PullConsumer);

fn consumer_name(lane: &Lane) -> String {
    Digest::of(lane.subject()).short()
}

impl Queue {
    /// A lane has one consumer, which all its agents share. NATS 2.9 allows a consumer only one subject.
    pub(super) fn open_lane(&self, lane: &Lane, lease: Duration) -> Result<()> {
        let config = pull::Config {
            durable_name: Some(consumer_name(lane)),
            filter_subject: lane.subject(),
            ack_policy: AckPolicy::Explicit,
            ack_wait: lease,
            max_ack_pending: -1,
            ..Default::default()
        };
        let jobs = &self.streams()?.jobs;
        self.link.call(async { Ok(jobs.create_consumer(config).await.map(drop)?) })
    }

    /// The server drops a ticket that it has just had for the same `revision` of the job.
    pub(super) fn send(&self, lane: &Lane, ticket: &Ticket, revision: u64) -> Result<()> {
        let id = format!("{}.{}.{revision}", lane.repository, ticket.name);
        let message = PublishMessage::build().payload(wire::encode(ticket).into()).message_id(id);
        self.link.call(async { Ok(self.link.jetstream.send_publish(lane.subject(), message).await?.await.map(drop)?) })
    }

    /// The lanes of `repository` that hold a ticket.
    pub(crate) fn busy_lanes(&self, repository: &Repository) -> Result<Vec<Lane>> {
        let jobs = &self.streams()?.jobs;
        let subjects: Vec<(String, usize)> = self.link.call(async {
            Ok(jobs.info_with_subjects(format!("{JOBS}.{}.>", repository.token())).await?.try_collect().await?)
        })?;
        Ok(subjects.iter().filter_map(|(subject, _)| Lane::parse(subject)).collect())
    }

    pub(crate) fn outlet(&self, lane: &Lane) -> Result<Outlet> {
        let jobs = &self.streams()?.jobs;
        self.link.call(async { Ok(Outlet(jobs.get_consumer(&consumer_name(lane)).await?)) })
    }

    /// The next ticket, if one is waiting now.
    pub(crate) fn take(&self, Outlet(consumer): &Outlet) -> Result<Option<Delivery>> {
        self.link.call(async {
            let Some(message) = consumer.fetch().max_messages(1).messages().await?.next().await.transpose()? else {
                return Ok(None);
            };
            Ok(Some(Delivery {
                sequence: message.info()?.stream_sequence,
                lease: consumer.cached_info().config.ack_wait,
                message,
            }))
        })
    }

    /// If this is lost, the ticket comes again, and the board says what to do with it.
    pub(crate) fn acknowledge(&self, delivery: &Delivery, kind: AckKind) {
        let _ = self.link.call(async {
            delivery.message.ack_with(kind).await?;
            Ok(self.link.client.flush().await?)
        });
    }
}
