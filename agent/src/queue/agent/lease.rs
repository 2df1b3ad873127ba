//! One job's life on an agent: claim it, keep the claim alive while it runs, and leave the answer.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use async_nats::jetstream::AckKind;
use jlkiln_dist::files::random_id;
use jlkiln_matrix::Digest;
use jlkiln_matrix::order::Answer;
use jlkiln_runner::host::Host;
use jlkiln_runner::{Context, Error, Result, retry};

use super::config::AllowedRepository;
use crate::pipeline::Staging;
use crate::pipeline::execute::{Assignment, Executor, Reply};
use crate::queue::messages::{Delivery, JobMessage};
use crate::queue::state::{Claim, JobState, StateEntry};
use crate::queue::{Activity, Queue};

/// A job is given up once this many agents have gone silent while they ran it.
const MAX_LOST: usize = 3;
const RENEWALS_PER_LEASE: u32 = 12;

pub(super) struct Lease<'a> {
    /// The agent's own. When it is cancelled, the job goes back to the queue.
    pub context: &'a Context,
    pub queue: &'a Queue,
    pub agent: &'a str,
    pub repository: &'a AllowedRepository,
    pub delivery: Delivery,
    pub host: Host,
    pub activity: Arc<Mutex<Activity>>,
}

/// Whether the job is still running under `claim`.
fn is_held(state: Option<&JobState>, claim: &Claim) -> bool {
    matches!(state, Some(JobState::Running(held)) if held.token == claim.token)
}

impl Lease<'_> {
    fn renewal_interval(&self) -> Duration {
        self.delivery.lease / RENEWALS_PER_LEASE
    }

    fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().expect("no holder panics")
    }

    /// On an error the message is left alone, and comes again when its lease has run out.
    pub fn serve(&self) -> Result<()> {
        let message = self.delivery.content()?;
        let repository = &self.repository.name;
        let _span = tracing::info_span!("job", %repository, id = %message.name).entered();
        let entry = StateEntry { queue: self.queue, repository, name: &message.name };
        let Some(claim) = self.claim(entry)? else { return Ok(()) };
        let reply = match message.job {
            Some(file) => self.work(entry, &claim, &message, file),
            None => Some(Answer::Untested("it was empty".into()).into()),
        };
        let next = match &reply {
            Some(Reply { answer, .. }) => {
                JobState::Done { agent: Some(self.agent.into()), answer: answer.clone() }
            }
            None => JobState::Queued { lost: claim.lost.clone() },
        };
        // The answer has cost minutes, so it waits for a server that is away.
        let (state, _) =
            retry::until(self.context, &self.context.cancel, self.renewal_interval(), || {
                entry.change(|state| is_held(state, &claim).then(|| next.clone()))
            })?;
        if let (Some(reply), Some(JobState::Done { .. })) = (&reply, &state) {
            reply.confirm_stored();
        }
        match state {
            Some(JobState::Queued { .. }) => self.acknowledge(AckKind::Nak(None)),
            // The agent that took the job over holds this same message now.
            Some(JobState::Running(_)) => {}
            Some(JobState::Done { .. }) | None => self.acknowledge(AckKind::Ack),
        }
        entry.announce();
        Ok(())
    }

    fn acknowledge(&self, kind: AckKind) {
        self.queue.acknowledge(&self.delivery, kind);
    }

    /// `None` if there is nothing to run.
    fn claim(&self, entry: StateEntry<'_>) -> Result<Option<Claim>> {
        loop {
            let (state, revision) = entry.read()?;
            let lost = match state {
                Some(JobState::Queued { lost }) => lost,
                Some(JobState::Running(claim)) if claim.message == self.delivery.sequence => {
                    if self.holder_lives(entry, revision)? {
                        return Ok(None);
                    }
                    tracing::warn!(agent = claim.agent, "taking over from a silent agent");
                    [claim.lost, vec![claim.agent]].concat()
                }
                // It has its answer, or this is a second message for it.
                _ => {
                    self.acknowledge(AckKind::Ack);
                    return Ok(None);
                }
            };
            let next = self.claim_or_give_up(lost);
            if entry.swap(revision, &next)?.is_some() {
                entry.announce();
                if let JobState::Running(claim) = next {
                    return Ok(Some(claim));
                }
            }
        }
    }

    fn claim_or_give_up(&self, lost: Vec<String>) -> JobState {
        if lost.len() >= MAX_LOST {
            let names = lost.join(", ");
            let reason = format!("it was given up, since each agent that ran it died: {names}");
            return JobState::Done { agent: None, answer: Answer::Broken(reason) };
        }
        JobState::Running(Claim {
            agent: self.agent.into(),
            token: random_id(),
            message: self.delivery.sequence,
            phase: String::new(),
            lost,
        })
    }

    /// A lease also runs out when the server was away, and then its holder is still at work.
    fn holder_lives(&self, entry: StateEntry<'_>, revision: u64) -> Result<bool> {
        let started = Instant::now();
        while started.elapsed() < self.delivery.lease {
            self.context.check_cancelled()?;
            self.acknowledge(AckKind::Progress);
            std::thread::sleep(self.renewal_interval().min(Duration::from_secs(1)));
            let (_, latest) = entry.read()?;
            if latest != revision {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs the job on a thread of its own. It is stopped, and has no answer, if the agent is
    /// cancelled or the claim is taken away.
    fn work(
        &self,
        entry: StateEntry<'_>,
        claim: &Claim,
        message: &JobMessage,
        file: Digest,
    ) -> Option<Reply> {
        let activity = Arc::clone(&self.activity);
        let context = self.context.for_job(move |phase| {
            tracing::debug!(phase);
            activity.lock().expect("no holder panics").phase = phase.into();
        });
        let span = tracing::Span::current();
        let (sender, receiver) = mpsc::channel();
        let result = std::thread::scope(|scope| {
            let worker = scope.spawn(|| {
                let sender = sender;
                let _ = sender.send(span.in_scope(|| self.execute(&context, message, file)));
            });
            let mut renewed = Instant::now();
            loop {
                match receiver.recv_timeout(Duration::from_millis(100)) {
                    Ok(result) => return result,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => {
                        let _ = worker.join();
                        let fault = "the agent has a bug. Its log has the details";
                        return Err(Error::Infrastructure(fault.into()));
                    }
                }
                if renewed.elapsed() >= self.renewal_interval() {
                    if !self.renew(entry, claim) {
                        context.cancel.request();
                    }
                    renewed = Instant::now();
                }
                if self.context.cancel.is_requested() {
                    context.cancel.request();
                }
            }
        });
        let reply = result.or_else(Reply::of_error).ok();
        let job = self.activity().job.clone();
        match reply.as_ref().map(|reply| &reply.answer) {
            None => self.context.start("Stopped", job),
            Some(Answer::Broken(reason)) => self.context.warn(format_args!("{job}: {reason}")),
            Some(_) => {}
        }
        reply
    }

    fn execute(&self, context: &Context, message: &JobMessage, file: Digest) -> Result<Reply> {
        let staging = Staging::shared(context, &self.repository.staging, None)?;
        let assignment = Assignment {
            job: context.wait_out_outage(|| staging.job(file))?,
            earlier_pass: message.earlier_pass,
            source_folders: message.source_folders.clone(),
        };
        self.activity().job = assignment.job.to_string();
        Executor { context, staging: &staging, host: &self.host }.answer(&assignment)
    }

    /// Whether the job is still this agent's. While the server is away, it is taken to be.
    fn renew(&self, entry: StateEntry<'_>, claim: &Claim) -> bool {
        let phase = self.activity().phase.clone();
        let renewed = JobState::Running(Claim { phase, ..claim.clone() });
        let changed = entry.change(|state| is_held(state, claim).then(|| renewed.clone()));
        let Ok((state, _)) = changed else { return true };
        self.acknowledge(AckKind::Progress);
        is_held(state.as_ref(), claim)
    }
}
