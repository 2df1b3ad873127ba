//! One ticket's life on an agent: claim its job, keep the claim alive while the job runs, and leave the answer.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_nats::jetstream::AckKind;
use jlkiln_dist::files::random_id;
use jlkiln_matrix::Digest;
use jlkiln_matrix::order::Answer;

use super::config::Allowed;
use crate::probe::Host;
use crate::queue::Queue;
use crate::queue::board::{Claim, Place, State};
use crate::queue::roll::Activity;
use crate::queue::tickets::Delivery;
use crate::staging::Staging;
use crate::{Context, Error, Event, Result, jobs};

/// A job is given up once this many agents have gone silent while they ran it.
const MAX_LOST: usize = 3;
const BEATS_PER_LEASE: u32 = 12;
const EMPTY: &str = "it was empty";

pub(super) struct Lease<'a> {
    /// The agent's own. When it is cancelled, the job goes back to the queue.
    pub context: &'a Context,
    pub queue: &'a Queue,
    pub agent: &'a str,
    pub allowed: &'a Allowed,
    pub delivery: Delivery,
    pub host: Host,
    pub activity: Arc<Mutex<Activity>>,
}

fn is_own(state: Option<&State>, claim: &Claim) -> bool {
    matches!(state, Some(State::Running(held)) if held.token == claim.token)
}

impl Lease<'_> {
    fn beat(&self) -> Duration {
        self.delivery.lease / BEATS_PER_LEASE
    }

    /// On an error the ticket is left alone, and comes again when its lease has run out.
    pub fn serve(&self) -> Result<()> {
        let ticket = self.delivery.ticket()?;
        let place = Place { queue: self.queue, repository: &self.allowed.name, name: &ticket.name };
        let Some(claim) = self.claim(place)? else { return Ok(()) };
        let outcome = match ticket.job {
            Some(file) => self.work(place, &claim, file),
            None => Ok(Answer::Untested(EMPTY.into())),
        };
        let next = match outcome {
            Ok(answer) => State::Done { agent: Some(self.agent.into()), answer },
            Err(_) => State::Queued { lost: claim.lost.clone() },
        };
        // The result has cost minutes, so it waits for a server that is away.
        let state = loop {
            match place.change(|state| is_own(state, &claim).then(|| next.clone())) {
                Err(Error::Infrastructure(_)) if !self.context.cancel.is_requested() => std::thread::sleep(self.beat()),
                other => break other?.0,
            }
        };
        match state {
            Some(State::Queued { .. }) => self.queue.acknowledge(&self.delivery, AckKind::Nak(None)),
            // The agent that took the job over holds this same ticket now.
            Some(State::Running(_)) => {}
            Some(State::Done { .. }) | None => self.queue.acknowledge(&self.delivery, AckKind::Ack),
        }
        place.announce();
        Ok(())
    }

    /// `None` if there is nothing to run.
    fn claim(&self, place: Place<'_>) -> Result<Option<Claim>> {
        loop {
            let (state, revision) = place.read()?;
            let lost = match state {
                Some(State::Queued { lost }) => lost,
                Some(State::Running(claim)) if claim.ticket == self.delivery.sequence => {
                    if self.holder_lives(place, revision)? {
                        return Ok(None);
                    }
                    [claim.lost, vec![claim.agent]].concat()
                }
                // It has its answer, or this is a second ticket for it.
                _ => {
                    self.queue.acknowledge(&self.delivery, AckKind::Ack);
                    return Ok(None);
                }
            };
            let next = if lost.len() < MAX_LOST {
                let (agent, ticket) = (self.agent.into(), self.delivery.sequence);
                State::Running(Claim { agent, token: random_id(), ticket, phase: String::new(), lost })
            } else {
                let reason = format!("it was given up, since each agent that ran it died: {}", lost.join(", "));
                State::Done { agent: None, answer: Answer::Broken(reason) }
            };
            if place.swap(revision, &next)?.is_some() {
                place.announce();
                if let State::Running(claim) = next {
                    return Ok(Some(claim));
                }
            }
        }
    }

    /// A lease also runs out when the server was away, and then its holder is still at work.
    fn holder_lives(&self, place: Place<'_>, revision: u64) -> Result<bool> {
        let started = Instant::now();
        while started.elapsed() < self.delivery.lease {
            self.context.check_cancelled()?;
            self.queue.acknowledge(&self.delivery, AckKind::Progress);
            std::thread::sleep(self.beat().min(Duration::from_secs(1)));
            if place.read()?.1 != revision {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs the job on a thread of its own, and stops it if its claim is taken away.
    fn work(&self, place: Place<'_>, claim: &Claim, file: Digest) -> Result<Answer> {
        let activity = Arc::clone(&self.activity);
        let context =
            self.context.for_job(move |phase| activity.lock().expect("no holder panics").phase = phase.into());
        let run = || {
            let staging = Staging::shared(&context, &self.allowed.staging, None)?;
            let job = staging.job(file)?;
            self.activity.lock().expect("no holder panics").job = job.to_string();
            jobs::answer(&context, &job, &staging, &self.host)
        };
        let (running, ended) = mpsc::channel::<()>();
        let outcome = std::thread::scope(|scope| {
            let work = scope.spawn(move || {
                let _running = running;
                run()
            });
            let mut beaten = Instant::now();
            while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                let is_due = beaten.elapsed() >= self.beat();
                if self.context.cancel.is_requested() || (is_due && !self.renew(place, claim)) {
                    context.cancel.request();
                }
                beaten = if is_due { Instant::now() } else { beaten };
            }
            work.join()
                .unwrap_or_else(|_| Err(Error::Infrastructure("the agent has a bug. Its log has the details".into())))
        });
        let job = self.activity.lock().expect("no holder panics").job.clone();
        outcome.or_else(jobs::broken).inspect_err(|_| self.context.start("Stopped", &job)).inspect(|answer| {
            if let Answer::Broken(reason) = answer {
                self.context.emit(Event::Warning(&format!("{job}: {reason}")));
            }
        })
    }

    /// Whether the job is still this agent's. While the server is away, it is taken to be.
    fn renew(&self, place: Place<'_>, claim: &Claim) -> bool {
        let phase = self.activity.lock().expect("no holder panics").phase.clone();
        let renewed = State::Running(Claim { phase, ..claim.clone() });
        let Ok((state, _)) = place.change(|state| is_own(state, claim).then(|| renewed.clone())) else { return true };
        self.queue.acknowledge(&self.delivery, AckKind::Progress);
        is_own(state.as_ref(), claim)
    }
}
