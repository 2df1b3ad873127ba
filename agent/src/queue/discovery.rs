//! Finding out which agents there are. Agents answer for themselves, so one that has died is never
//! listed.

use std::time::Duration;

use futures_util::StreamExt;
use jlkiln_dist::store::network;
use jlkiln_matrix::config::BuilderId;
use jlkiln_matrix::record::machine::Machine;
use jlkiln_runner::Result;
use serde::{Deserialize, Serialize};

use super::subjects::{JobType, Requirement};
use super::{Queue, Repository};
use crate::pipeline::wire;

/// The search ends once nobody has answered for this long.
const SILENCE: Duration = Duration::from_millis(700);

/// What an agent says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentInfo {
    pub name: String,
    pub version: String,
    /// The machine itself, and then each root file system on it.
    pub machines: Vec<Machine>,
    pub only: Option<JobType>,
    pub builder: BuilderId,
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

impl AgentInfo {
    pub(super) fn serves(&self, requirement: &Requirement) -> bool {
        !self.draining
            && requirement.is_for(self.only, &self.builder)
            && self.machines.iter().any(|machine| requirement.is_met_by(machine))
    }
}

impl Queue {
    /// The agents that take jobs for `repository`, by name.
    pub fn discover_agents(&self, repository: &Repository) -> Result<Vec<AgentInfo>> {
        let client = &self.client;
        let mut agents: Vec<AgentInfo> = self.call(async {
            let inbox = client.new_inbox();
            let mut replies = client.subscribe(inbox.clone()).await?;
            let mut agents = Vec::new();
            client
                .publish_with_reply(repository.discovery_subject(), inbox, Default::default())
                .await?;
            client.flush().await?;
            while let Ok(Some(reply)) = tokio::time::timeout(SILENCE, replies.next()).await {
                agents.extend(wire::decode("an agent's reply", &reply.payload).ok());
            }
            Ok(agents)
        })?;
        agents.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(agents)
    }

    pub(super) fn answer_discovery(
        &self,
        repository: &Repository,
        describe: impl Fn() -> AgentInfo + Send + 'static,
    ) -> Result<()> {
        let client = self.client.clone();
        let mut calls =
            self.call(async { Ok(client.subscribe(repository.discovery_subject()).await?) })?;
        network::spawn(async move {
            while let Some(call) = calls.next().await {
                let Some(inbox) = call.reply else { continue };
                let _ = client.publish(inbox, wire::encode(&describe()).into()).await;
            }
        });
        Ok(())
    }
}
