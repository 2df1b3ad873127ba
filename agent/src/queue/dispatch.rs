//! Seeing a set of jobs through the queue, until each has its one answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use jlkiln_matrix::order::Answer;
use jlkiln_runner::{Context, Result, retry};

use super::Queue;
use super::messages::JobMessage;
use super::state::{Claim, JobState, StateEntry};
use super::subjects::{JobSubject, Requirement};
use super::submit::SubmitOptions;

/// How often every job's state is read, in case a notification was lost.
const POLL: Duration = Duration::from_secs(5);

/// A job for the queue. `tag` comes back with its answer.
pub(super) struct NewJob<T> {
    pub tag: T,
    /// What progress calls it.
    pub label: String,
    pub requirement: Requirement,
    pub message: JobMessage,
}

pub(super) struct Answered<T> {
    pub tag: T,
    pub agent: Option<String>,
    pub answer: Answer,
}

struct OpenJob<T> {
    job: NewJob<T>,
    /// The last revision of its state that was acted on.
    revision: Option<u64>,
    /// Whether its state has not been read yet.
    is_new: bool,
    /// The agent and the phase that were last reported.
    reported: Option<Claim>,
    /// When it last moved on, or an agent that could take it was last seen.
    last_served: Instant,
}

pub(super) struct Dispatcher<'a, T> {
    context: &'a Context,
    queue: &'a Queue,
    options: &'a SubmitOptions,
    /// By the name of their state.
    open: BTreeMap<String, OpenJob<T>>,
    /// The open jobs whose state may have changed.
    to_read: BTreeSet<String>,
    answered: Vec<Answered<T>>,
    /// The subjects that are known to have a consumer.
    consumers: BTreeSet<JobSubject>,
    /// The names of jobs that have moved on.
    updates: Receiver<String>,
    started: Instant,
    last_poll: Instant,
    last_discovery: Instant,
    connections: u64,
}

impl<'a, T> Dispatcher<'a, T> {
    pub fn new(context: &'a Context, queue: &'a Queue, options: &'a SubmitOptions) -> Result<Self> {
        let (sender, updates) = mpsc::channel();
        queue.listen(options.repository.updates_subject(), sender, |name| name)?;
        let now = Instant::now();
        Ok(Self {
            context,
            queue,
            options,
            open: BTreeMap::new(),
            to_read: BTreeSet::new(),
            answered: Vec::new(),
            consumers: BTreeSet::new(),
            updates,
            started: now,
            last_poll: now,
            last_discovery: now,
            connections: queue.connections(),
        })
    }

    /// A job that has a state under the same name already is followed, and not queued again.
    pub fn add(&mut self, job: NewJob<T>) {
        let name = job.message.name.clone();
        let last_served = Instant::now();
        self.to_read.insert(name.clone());
        let open = OpenJob { job, revision: None, is_new: true, reported: None, last_served };
        self.open.insert(name, open);
    }

    pub fn has_open_jobs(&self) -> bool {
        !self.open.is_empty()
    }

    /// Waits until some open job has its answer. A server that is away is waited for.
    pub fn next_answers(&mut self) -> Result<Vec<Answered<T>>> {
        while self.answered.is_empty() && self.has_open_jobs() {
            let queue = self.queue;
            retry::for_up_to(self.context, self.options.patience, || {
                self.step().inspect_err(|_| queue.restore_streams())
            })?;
        }
        Ok(std::mem::take(&mut self.answered))
    }

    fn step(&mut self) -> Result<()> {
        if self.context.cancel.is_requested() {
            return self.give_up("it was cancelled", |_| true);
        }
        if self.started.elapsed() > self.options.timeout {
            let seconds = self.options.timeout.as_secs();
            return self.give_up(&format!("it had not ended after {seconds} s"), |_| true);
        }
        self.notice_reconnection();
        self.wait_for_updates();
        self.follow_updates()?;
        self.drop_unserved()
    }

    /// The server may have come back without its data, so nothing that was known is relied on.
    fn notice_reconnection(&mut self) {
        let connections = self.queue.connections();
        if connections == self.connections {
            return;
        }
        self.connections = connections;
        self.consumers.clear();
        for (name, open) in &mut self.open {
            open.revision = None;
            self.to_read.insert(name.clone());
        }
    }

    fn wait_for_updates(&mut self) {
        if self.to_read.is_empty() {
            self.to_read.extend(self.updates.recv_timeout(Duration::from_millis(200)));
        }
        self.to_read.extend(self.updates.try_iter());
        if self.last_poll.elapsed() > POLL {
            self.to_read.extend(self.open.keys().cloned());
        }
    }

    fn follow_updates(&mut self) -> Result<()> {
        let reads_all = self.to_read.len() >= self.open.len();
        let mut filled = BTreeSet::new();
        while !self.context.cancel.is_requested()
            && let Some(name) = self.to_read.first().cloned()
        {
            // Agents are told at a subject's first message, so that they start at once.
            if let Some(subject) = self.follow(&name)?
                && filled.insert(subject.clone())
            {
                self.wake_agents(&subject);
            }
            self.to_read.remove(&name);
        }
        // And again after its last, since they may have run out of jobs in between.
        for subject in &filled {
            self.wake_agents(subject);
        }
        if reads_all {
            self.last_poll = Instant::now();
        }
        Ok(())
    }

    fn wake_agents(&self, subject: &JobSubject) {
        self.queue.notify(subject.repository.new_jobs_subject(), &subject.name());
    }

    /// Reads a job's state and acts on it. Returns the subject that got a message, if one did.
    fn follow(&mut self, name: &str) -> Result<Option<JobSubject>> {
        let entry = self.state_entry(name);
        let Some(open) = self.open.get_mut(name) else { return Ok(None) };
        let (state, revision) = entry.change(|state| {
            let must_be_queued = match state {
                None => true,
                Some(JobState::Done { answer, .. }) => {
                    // An earlier submitter gave it up before it ran.
                    open.is_new && !matches!(answer, Answer::Ran(_))
                }
                Some(JobState::Queued { .. } | JobState::Running(_)) => false,
            };
            must_be_queued.then_some(JobState::Queued { lost: Vec::new() })
        })?;
        open.is_new = false;
        if open.revision == Some(revision) {
            return Ok(None);
        }

        let mut filled = None;
        match state {
            Some(JobState::Done { agent, answer }) => {
                self.close(name, agent, answer);
                return Ok(None);
            }
            Some(JobState::Running(claim)) => open.report(self.context, claim),
            // Whoever queued it may have died before it sent the message. A second one does no
            // harm.
            Some(JobState::Queued { .. }) | None => {
                let repository = self.options.repository.clone();
                let subject = JobSubject { repository, requirement: open.job.requirement.clone() };
                if !self.consumers.contains(&subject) {
                    self.queue.create_consumer(&subject, self.options.lease)?;
                    self.consumers.insert(subject.clone());
                }
                self.queue.send(&subject, &open.job.message, revision)?;
                filled = Some(subject);
            }
        }
        open.revision = Some(revision);
        open.last_served = Instant::now();
        Ok(filled)
    }

    fn state_entry<'n>(&self, name: &'n str) -> StateEntry<'n>
    where
        'a: 'n,
    {
        StateEntry { queue: self.queue, repository: &self.options.repository, name }
    }

    fn close(&mut self, name: &str, agent: Option<String>, answer: Answer) {
        if let Some(open) = self.open.remove(name) {
            self.answered.push(Answered { tag: open.job.tag, agent, answer });
        }
    }

    /// A job waits as long as need be for a busy agent, but not for one that is not there.
    fn drop_unserved(&mut self) -> Result<()> {
        let SubmitOptions { repository, patience, .. } = self.options;
        let interval = *patience / 4;
        let is_waiting = |open: &OpenJob<T>| open.last_served.elapsed() >= interval;
        if self.last_discovery.elapsed() < interval || !self.open.values().any(is_waiting) {
            return Ok(());
        }
        let agents = self.queue.discover_agents(repository)?;
        self.last_discovery = Instant::now();
        // Agents get their full time to follow a server that has been away.
        let was_away = self.connections != self.queue.connections();
        for open in self.open.values_mut() {
            if was_away || agents.iter().any(|agent| agent.serves(&open.job.requirement)) {
                open.last_served = self.last_discovery;
            }
        }
        let seconds = patience.as_secs();
        let reason = format!("no agent for {repository} could take it within {seconds} s");
        self.give_up(&reason, |open| open.last_served.elapsed() > *patience)
    }

    /// Answers jobs as untested, unless an answer gets there first. An agent that runs one then
    /// stops it.
    fn give_up(&mut self, reason: &str, applies: impl Fn(&OpenJob<T>) -> bool) -> Result<()> {
        let chosen = self.open.iter().filter(|(_, open)| applies(open));
        let names: Vec<String> = chosen.map(|(name, _)| name.clone()).collect();
        for name in &names {
            let entry = self.state_entry(name);
            let (state, _) = entry.change(|state| match state {
                Some(JobState::Done { .. }) => None,
                _ => Some(JobState::Done { agent: None, answer: Answer::Untested(reason.into()) }),
            })?;
            entry.announce();
            if let Some(JobState::Done { agent, answer }) = state {
                self.close(name, agent, answer);
            }
        }
        Ok(())
    }
}

impl<T> OpenJob<T> {
    /// Shows what is new about a running job. An empty job is not worth a line.
    fn report(&mut self, context: &Context, claim: Claim) {
        let label = &self.job.label;
        match &self.reported {
            _ if self.job.message.job.is_none() => {}
            Some(last) if last.agent == claim.agent && last.phase == claim.phase => {}
            Some(last) if last.agent == claim.agent => {
                context.start("At", format_args!("{}: {label}", claim.phase));
            }
            _ => context.start("Running", format_args!("{label}, by {}", claim.agent)),
        }
        self.reported = Some(claim);
    }
}
