//! Each job's state.

use async_nats::jetstream::kv::UpdateErrorKind;
use jlkiln_matrix::order::Answer;
use jlkiln_runner::Result;
use serde::{Deserialize, Serialize};

use super::{Queue, Repository};
use crate::pipeline::wire;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum JobState {
    /// `lost` names the agents that went silent while they ran the job.
    Queued {
        lost: Vec<String>,
    },
    Running(Claim),
    /// No change follows, unless the job never ran and is submitted again.
    Done {
        agent: Option<String>,
        answer: Answer,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Claim {
    pub agent: String,
    /// Random, so that an agent knows its own claim from that of a namesake.
    pub token: String,
    /// The sequence number of the message that the agent holds.
    #[serde(rename = "ticket")]
    pub message: u64,
    pub phase: String,
    pub lost: Vec<String>,
}

/// One job's entry in the bucket of states.
#[derive(Clone, Copy)]
pub(super) struct StateEntry<'a> {
    pub queue: &'a Queue,
    pub repository: &'a Repository,
    pub name: &'a str,
}

impl StateEntry<'_> {
    fn key(&self) -> String {
        format!("{}.{}", self.repository.token(), self.name)
    }

    /// The state and its revision, which is 0 for a job that has no state.
    pub fn read(&self) -> Result<(Option<JobState>, u64)> {
        let states = &self.queue.streams()?.states;
        match self.queue.call(async { Ok(states.entry(self.key()).await?) })? {
            Some(entry) if entry.value.is_empty() => Ok((None, entry.revision)),
            Some(entry) => Ok((Some(wire::decode("a job's state", &entry.value)?), entry.revision)),
            None => Ok((None, 0)),
        }
    }

    /// Returns the new revision, or `None` if someone else has written since `revision`.
    pub fn swap(&self, revision: u64, state: &JobState) -> Result<Option<u64>> {
        let states = &self.queue.streams()?.states;
        self.queue.call(async {
            match states.update(self.key(), wire::encode(state).into(), revision).await {
                Err(error) if error.kind() == UpdateErrorKind::WrongLastRevision => Ok(None),
                other => Ok(Some(other?)),
            }
        })
    }

    /// Writes what `change` makes of the present state, if it makes anything. Returns the state
    /// that then holds.
    pub fn change(
        &self,
        change: impl Fn(Option<&JobState>) -> Option<JobState>,
    ) -> Result<(Option<JobState>, u64)> {
        loop {
            let (state, revision) = self.read()?;
            let Some(next) = change(state.as_ref()) else { return Ok((state, revision)) };
            if let Some(revision) = self.swap(revision, &next)? {
                return Ok((Some(next), revision));
            }
        }
    }

    pub fn announce(&self) {
        self.queue.notify(self.repository.updates_subject(), self.name);
    }
}
