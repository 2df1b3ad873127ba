//! Who is there. Agents answer for themselves, so one that has died is never listed.

use std::time::Duration;

use futures_util::StreamExt;
use jlkiln_matrix::machine::Machine;
use serde::{Deserialize, Serialize};

use super::lane::{JobType, Need};
use super::{Queue, Repository};
use crate::{Result, wire};

/// The roll is closed once nobody has answered for this long.
const SILENCE: Duration = Duration::from_millis(700);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub name: String,
    pub version: String,
    /// The machine itself, and then each root file system on it.
    pub machines: Vec<Machine>,
    pub only: Option<JobType>,
    /// It finishes what it has, and takes no more.
    pub draining: bool,
    pub jobs: Vec<Activity>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    pub job: String,
    pub phase: String,
    pub seconds: u64,
}

impl Card {
    pub(super) fn serves(&self, need: &Need) -> bool {
        !self.draining && need.is_of(self.only) && self.machines.iter().any(|machine| need.is_met_by(machine))
    }
}

impl Queue {
    /// The agents that take jobs for `repository`, by name.
    pub fn call_roll(&self, repository: &Repository) -> Result<Vec<Card>> {
        let client = &self.link.client;
        let mut cards: Vec<Card> = self.link.call(async {
            let inbox = client.new_inbox();
            let (mut replies, mut cards) = (client.subscribe(inbox.clone()).await?, Vec::new());
            client.publish_with_reply(repository.roll(), inbox, Default::default()).await?;
            client.flush().await?;
            while let Ok(Some(reply)) = tokio::time::timeout(SILENCE, replies.next()).await {
                cards.extend(wire::decode("an agent's card", &reply.payload).ok());
            }
            Ok(cards)
        })?;
        cards.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(cards)
    }

    pub(crate) fn answer_roll(&self, repository: &Repository, card: impl Fn() -> Card + Send + 'static) -> Result<()> {
        let client = self.link.client.clone();
        let mut calls = self.link.call(async { Ok(client.subscribe(repository.roll()).await?) })?;
        self.link.runtime.spawn(async move {
            while let Some(call) = calls.next().await {
                let Some(inbox) = call.reply else { continue };
                let _ = client.publish(inbox, wire::encode(&card()).into()).await;
            }
        });
        Ok(())
    }
}
