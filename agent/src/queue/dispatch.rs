//! Seeing a set of jobs through the queue, until each has its one answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use jlkiln_matrix::Digest;
use jlkiln_matrix::order::Answer;

use super::Queue;
use super::board::{Place, State};
use super::lane::{Lane, Need};
use super::submit::Terms;
use super::tickets::Ticket;
use crate::{Context, Error, Event, Result};

/// How often the board is read for news that no agent rang about.
const SWEEP: Duration = Duration::from_secs(5);

struct Open<T> {
    tag: T,
    label: String,
    need: Need,
    file: Option<Digest>,
    /// Whether the board has not been told of it yet.
    is_new: bool,
    /// The last revision that was acted on.
    revision: Option<u64>,
    /// The agent and the phase that were last reported.
    shown: (String, String),
    /// When it last moved on, or an agent that could take it was last seen.
    hope: Instant,
}

pub(super) struct Answered<T> {
    pub tag: T,
    pub agent: Option<String>,
    pub answer: Answer,
}

pub(super) struct Dispatch<'a, T> {
    context: &'a Context,
    queue: &'a Queue,
    terms: &'a Terms,
    open: BTreeMap<String, Open<T>>,
    /// The open jobs that need a look.
    due: BTreeSet<String>,
    answered: Vec<Answered<T>>,
    lanes: BTreeSet<Need>,
    news: Receiver<String>,
    started: Instant,
    swept: Instant,
    called: Instant,
    connections: u64,
}

impl<'a, T> Dispatch<'a, T> {
    pub fn new(context: &'a Context, queue: &'a Queue, terms: &'a Terms) -> Result<Self> {
        let ((sender, news), now) = (mpsc::channel(), Instant::now());
        queue.listen(terms.repository.news(), sender, |name| name)?;
        Ok(Self {
            context,
            queue,
            terms,
            open: BTreeMap::new(),
            due: BTreeSet::new(),
            answered: Vec::new(),
            lanes: BTreeSet::new(),
            news,
            started: now,
            swept: now,
            called: now,
            connections: queue.connections(),
        })
    }

    /// A job that is on the board under `name` already is followed, and not queued again.
    pub fn add(&mut self, name: String, need: Need, file: Option<Digest>, label: String, tag: T) {
        self.due.insert(name.clone());
        self.open.insert(
            name,
            Open {
                tag,
                label,
                need,
                file,
                is_new: true,
                revision: None,
                shown: Default::default(),
                hope: Instant::now(),
            },
        );
    }

    /// Waits for answers. It returns none only when no job is open.
    pub fn next(&mut self) -> Result<Vec<Answered<T>>> {
        let mut away: Option<Instant> = None;
        while self.answered.is_empty() && !self.open.is_empty() {
            match self.step() {
                Ok(()) => away = None,
                Err(Error::Infrastructure(reason))
                    if away.is_none_or(|since| since.elapsed() < self.terms.patience) =>
                {
                    self.context.check_cancelled()?;
                    if away.is_none() {
                        let seconds = self.terms.patience.as_secs();
                        self.context.emit(Event::Warning(&format!("{reason}. Waiting for up to {seconds} s.")));
                    }
                    away.get_or_insert_with(Instant::now);
                    std::thread::sleep(Duration::from_millis(250));
                    self.queue.repair();
                }
                Err(other) => return Err(other),
            }
        }
        Ok(std::mem::take(&mut self.answered))
    }

    fn step(&mut self) -> Result<()> {
        if self.context.cancel.is_requested() {
            return self.give_up("it was cancelled", |_| true);
        } else if self.started.elapsed() > self.terms.timeout {
            return self.give_up(&format!("it had not ended after {} s", self.terms.timeout.as_secs()), |_| true);
        }
        // The server may have come back without its data, and the agents get their full time to follow it.
        if std::mem::replace(&mut self.connections, self.queue.connections()) != self.connections {
            self.lanes.clear();
            self.open.values_mut().for_each(|job| job.revision = None);
            self.due.extend(self.open.keys().cloned());
        }
        let wait = Duration::from_millis(if self.due.is_empty() { 200 } else { 0 });
        self.due.extend(self.news.recv_timeout(wait).into_iter().chain(self.news.try_iter()));
        if self.swept.elapsed() > SWEEP {
            self.due.extend(self.open.keys().cloned());
        }
        let (is_sweep, mut rung) = (self.due.len() >= self.open.len(), BTreeSet::new());
        while let Some(name) = self.due.first().cloned().filter(|_| !self.context.cancel.is_requested()) {
            // The first ring sets the agents going, and the last is for those that ran dry in between.
            if let Some(lane) = self.follow(&name)?.filter(|lane| !rung.contains(lane)) {
                self.queue.ring(lane.repository.bell(), &lane.subject());
                rung.insert(lane);
            }
            self.due.remove(&name);
        }
        rung.iter().for_each(|lane| self.queue.ring(lane.repository.bell(), &lane.subject()));
        if is_sweep {
            self.swept = Instant::now();
        }
        self.drop_unserved()
    }

    /// Reads a job's state, and queues the job if it is not queued. Returns the lane that got a ticket.
    fn follow(&mut self, name: &str) -> Result<Option<Lane>> {
        let Some(job) = self.open.get_mut(name) else { return Ok(None) };
        let (repository, is_new) = (&self.terms.repository, job.is_new);
        let (state, revision) = Place { queue: self.queue, repository, name }.change(|state| {
            let never_ran = matches!(state, Some(State::Done { answer: Answer::Untested(_) | Answer::Broken(_), .. }));
            (state.is_none() || (is_new && never_ran)).then_some(State::Queued { lost: Vec::new() })
        })?;
        job.is_new = false;
        let mut sent = None;
        match state {
            _ if Some(revision) == job.revision => return Ok(None),
            Some(State::Done { agent, answer }) => {
                self.close(name, agent, answer);
                return Ok(None);
            }
            Some(State::Running(_)) if job.file.is_none() => {}
            Some(State::Running(claim)) => {
                if claim.agent != job.shown.0 {
                    self.context.start("Running", format_args!("{}, by {}", job.label, claim.agent));
                } else if claim.phase != job.shown.1 {
                    self.context.start("At", format_args!("{}: {}", claim.phase, job.label));
                }
                job.shown = (claim.agent, claim.phase);
            }
            // Whoever wrote this may have died before it sent the ticket. A second one does no harm.
            _ => {
                let lane = Lane { repository: repository.clone(), need: job.need.clone() };
                if !self.lanes.contains(&lane.need) {
                    self.queue.open_lane(&lane, self.terms.lease)?;
                    self.lanes.insert(lane.need.clone());
                }
                self.queue.send(&lane, &Ticket { name: name.into(), job: job.file }, revision)?;
                sent = Some(lane);
            }
        }
        (job.revision, job.hope) = (Some(revision), Instant::now());
        Ok(sent)
    }

    fn close(&mut self, name: &str, agent: Option<String>, answer: Answer) {
        self.answered.extend(self.open.remove(name).map(|job| Answered { tag: job.tag, agent, answer }));
    }

    /// A job waits as long as need be for a busy agent, but not for one that is not there.
    fn drop_unserved(&mut self) -> Result<()> {
        let patience = self.terms.patience;
        if self.called.elapsed() < patience / 4 || self.open.values().all(|job| job.hope.elapsed() < patience / 4) {
            return Ok(());
        }
        let cards = self.queue.call_roll(&self.terms.repository)?;
        let was_away = self.connections != self.queue.connections();
        self.called = Instant::now();
        for job in self.open.values_mut().filter(|job| was_away || cards.iter().any(|card| card.serves(&job.need))) {
            job.hope = self.called;
        }
        let reason = format!("no agent for {} could take it within {} s", self.terms.repository, patience.as_secs());
        self.give_up(&reason, |job| job.hope.elapsed() > patience)
    }

    /// Answers jobs as untested, unless an answer gets there first. An agent that runs one then stops it.
    fn give_up(&mut self, reason: &str, applies: impl Fn(&Open<T>) -> bool) -> Result<()> {
        let names: Vec<String> =
            self.open.iter().filter(|(_, job)| applies(job)).map(|(name, _)| name.clone()).collect();
        let untested = State::Done { agent: None, answer: Answer::Untested(reason.into()) };
        for name in &names {
            let place = Place { queue: self.queue, repository: &self.terms.repository, name };
            let (state, _) =
                place.change(|state| (!matches!(state, Some(State::Done { .. }))).then(|| untested.clone()))?;
            place.announce();
            if let Some(State::Done { agent, answer }) = state {
                self.close(name, agent, answer);
            }
        }
        Ok(())
    }
}
