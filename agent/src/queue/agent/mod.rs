//! `jlkiln agent`: takes the jobs that this machine can serve from the queue. It listens on no
//! port.

mod capacity;
mod config;
mod lease;

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::Scope;
use std::time::{Duration, Instant};

use jlkiln_image::workspace;
use jlkiln_matrix::config::BuilderId;
use jlkiln_matrix::record::machine::Machine;
use jlkiln_runner::{Context, Error, Result, host, retry, toolchain};
use jlkiln_supervise::Cancel;

use self::capacity::{Capacity, Grant};
pub use self::config::{AllowedRepository, Config};
use self::lease::Lease;
use super::messages::{Consumer, Delivery};
use super::subjects::{JobSubject, Requirement};
use super::{Activity, AgentInfo, Queue, Repository};

/// How often an agent looks for jobs that it was not told of, such as those of an agent that died.
const POLL: Duration = Duration::from_secs(3);
/// How often an idle agent probes its machine, whose driver may be replaced under it. A busy one
/// does so at each poll.
const PROBE: Duration = Duration::from_secs(60);
const KEEP_JULIAS: usize = 6;

enum Wakeup {
    /// The name of a subject that has new jobs.
    NewJobs(String),
    /// The number of a job that has ended.
    Ended(u64),
}

struct RunningJob {
    subject: JobSubject,
    grant: Grant,
    started: Instant,
    activity: Arc<Mutex<Activity>>,
}

/// What the agent tells whoever asks. That is answered on another thread.
#[derive(Default)]
struct Shared {
    machines: Vec<Machine>,
    /// By a number that counts the jobs taken.
    jobs: BTreeMap<u64, RunningJob>,
}

struct Agent<'a> {
    context: &'a Context,
    config: &'a Config,
    queue: &'a Queue,
    name: &'a str,
    builder: BuilderId,
    capacity: Capacity,
    last_probe: Instant,
    shared: Arc<Mutex<Shared>>,
    jobs_taken: u64,
    /// The subjects that may have a job, in the order of their turns.
    subjects: VecDeque<(JobSubject, Option<Consumer>)>,
    /// Whether a job has used the disk since the caches were last trimmed.
    must_tidy: bool,
    wakeups: Sender<Wakeup>,
}

fn host_name() -> String {
    let on_linux = || std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
    let name = std::env::var("COMPUTERNAME").ok().or_else(on_linux);
    name.map_or("agent".into(), |name| name.trim().into())
}

/// Waits for a server that cannot be reached, since a machine may start before its network does.
fn connect(context: &Context, config: &Config, name: &str, drain: &Cancel) -> Result<Queue> {
    retry::until(context, drain, Duration::from_secs(1), || {
        let queue = Queue::connect(&config.access()?, name)?;
        // Submitters may not have the right to create them.
        queue.streams()?;
        Ok(queue)
    })
}

/// Runs until `drain` is requested and its jobs have ended. If `context` is cancelled too, they go
/// back to the queue.
pub fn run(context: &Context, config: &Config, drain: &Cancel) -> Result<()> {
    context.home.prepare()?;
    let name = config.name.clone().unwrap_or_else(host_name);
    let capacity = Capacity::new(config, host::hosts(&config.roots)?);
    let queue = match connect(context, config, &name, drain) {
        Err(Error::Cancelled) => return Ok(()),
        other => other?,
    };
    let (sender, wakeups) = mpsc::channel();
    let shared = Shared { machines: capacity.machines(), ..Shared::default() };
    let mut agent = Agent {
        context,
        config,
        queue: &queue,
        name: &name,
        builder: context.home.builder_id()?,
        capacity,
        last_probe: Instant::now(),
        shared: Arc::new(Mutex::new(shared)),
        jobs_taken: 0,
        subjects: VecDeque::new(),
        must_tidy: true,
        wakeups: sender,
    };
    let mut repositories = Vec::new();
    for AllowedRepository { name, .. } in &config.repositories {
        queue.listen(name.new_jobs_subject(), agent.wakeups.clone(), Wakeup::NewJobs)?;
        queue.answer_discovery(name, agent.describer(name.clone(), drain.clone()))?;
        repositories.push(name.to_string());
    }
    let system = &agent.capacity.hosts[0].machine.os;
    context.start("Ready", format_args!("{name}, on {system}, for {}", repositories.join(", ")));
    std::thread::scope(|scope| agent.serve(scope, &wakeups, drain));
    Ok(())
}

impl<'a> Agent<'a> {
    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().expect("no holder panics")
    }

    fn running_jobs(&self) -> usize {
        self.shared().jobs.len()
    }

    /// What `asker` is told. It learns that the machine is busy for others, but not with what.
    fn describer(&self, asker: Repository, drain: Cancel) -> impl Fn() -> AgentInfo + use<> {
        let shared = Arc::clone(&self.shared);
        let name = self.name.to_owned();
        let only = self.config.only;
        let builder = self.builder.clone();
        move || {
            let shared = shared.lock().expect("no holder panics");
            AgentInfo {
                name: name.clone(),
                version: env!("CARGO_PKG_VERSION").into(),
                machines: shared.machines.clone(),
                only,
                builder: builder.clone(),
                draining: drain.is_requested(),
                jobs: shared.jobs.values().map(|job| job.as_seen_by(&asker)).collect(),
            }
        }
    }

    fn serve<'scope>(
        &mut self,
        scope: &'scope Scope<'scope, 'a>,
        wakeups: &Receiver<Wakeup>,
        drain: &Cancel,
    ) {
        let mut next_poll = Instant::now();
        let mut is_server_away = false;
        while !drain.is_requested() {
            self.tidy_if_idle();
            let is_poll_due = Instant::now() >= next_poll;
            if is_poll_due {
                next_poll = Instant::now() + POLL;
            }
            match self.look_for_jobs(scope, is_poll_due) {
                // Only a poll is sure to have reached the server.
                Ok(()) if is_server_away && is_poll_due => {
                    self.context.start("Connected", "again");
                    is_server_away = false;
                }
                Ok(()) => {}
                Err(error) => {
                    if !is_server_away {
                        self.context.warn(format_args!("{error}. Trying until it answers."));
                    }
                    is_server_away = true;
                    self.subjects.clear();
                    self.queue.restore_streams();
                }
            }
            self.wait(wakeups);
        }
        let count = self.running_jobs();
        let advice = "A second signal hands them back.";
        self.context.start("Draining", format_args!("with {count} jobs running. {advice}"));
        while self.running_jobs() > 0 {
            self.wait(wakeups);
        }
    }

    fn tidy_if_idle(&mut self) {
        if self.must_tidy && self.running_jobs() == 0 {
            workspace::trim_caches(self.context);
            toolchain::prune(self.context, self.config.keep_julias.unwrap_or(KEEP_JULIAS));
            self.must_tidy = false;
        }
    }

    /// Sleeps a moment, or until something happens.
    fn wait(&mut self, wakeups: &Receiver<Wakeup>) {
        let first = wakeups.recv_timeout(Duration::from_millis(250));
        for wakeup in first.into_iter().chain(wakeups.try_iter()) {
            match wakeup {
                Wakeup::NewJobs(name) => {
                    if let Some(subject) = JobSubject::parse(&name) {
                        self.consider(subject);
                    }
                }
                Wakeup::Ended(number) => {
                    let ended = self.shared().jobs.remove(&number);
                    self.must_tidy |=
                        ended.is_some_and(|job| job.subject.requirement != Requirement::Nothing);
                }
            }
        }
    }

    /// Gives `subject` a turn, if this agent takes its jobs.
    fn consider(&mut self, subject: JobSubject) {
        let requirement = &subject.requirement;
        let is_served = requirement.is_for(self.config.only, &self.builder)
            && self.capacity.serves(requirement);
        let is_known = self.subjects.iter().any(|(known, _)| *known == subject);
        if is_served && !is_known && self.allowed(&subject).is_some() {
            self.subjects.push_back((subject, None));
        }
    }

    fn allowed(&self, subject: &JobSubject) -> Option<&'a AllowedRepository> {
        self.config.repositories.iter().find(|allowed| allowed.name == subject.repository)
    }

    /// Takes a job from each subject in turn, while there are jobs and room.
    fn look_for_jobs<'scope>(
        &mut self,
        scope: &'scope Scope<'scope, 'a>,
        poll: bool,
    ) -> Result<()> {
        if poll {
            for repository in &self.config.repositories {
                for subject in self.queue.subjects_with_jobs(&repository.name)? {
                    self.consider(subject);
                }
            }
        }
        self.probe_if_due()?;
        while let Some((position, grant)) = self.next_turn() {
            let (subject, consumer) = self.subjects.remove(position).expect("it was just found");
            let consumer = match consumer {
                Some(consumer) => consumer,
                None => self.queue.consumer(&subject)?,
            };
            if let Some(delivery) = self.queue.take(&consumer)? {
                self.subjects.push_back((subject.clone(), Some(consumer)));
                self.start_job(scope, subject, grant, delivery);
            }
        }
        Ok(())
    }

    fn probe_if_due(&mut self) -> Result<()> {
        let interval = if self.subjects.is_empty() { PROBE } else { POLL };
        if self.last_probe.elapsed() > interval {
            self.capacity.hosts = host::hosts(&self.config.roots)?;
            self.subjects.retain(|(subject, _)| self.capacity.serves(&subject.requirement));
            self.shared().machines = self.capacity.machines();
            self.last_probe = Instant::now();
        }
        Ok(())
    }

    /// The position of the first subject whose jobs there is room for, and that room.
    fn next_turn(&self) -> Option<(usize, Grant)> {
        let shared = self.shared();
        let granted: Vec<&Grant> = shared.jobs.values().map(|job| &job.grant).collect();
        self.subjects.iter().enumerate().find_map(|(position, (subject, _))| {
            Some((position, self.capacity.grant(&subject.requirement, &granted)?))
        })
    }

    fn start_job<'scope>(
        &mut self,
        scope: &'scope Scope<'scope, 'a>,
        subject: JobSubject,
        grant: Grant,
        delivery: Delivery,
    ) {
        let lease = Lease {
            context: self.context,
            queue: self.queue,
            agent: self.name,
            repository: self.allowed(&subject).expect("only allowed subjects get a turn"),
            delivery,
            host: grant.host.clone(),
            activity: Arc::default(),
        };
        self.jobs_taken += 1;
        let number = self.jobs_taken;
        let activity = Arc::clone(&lease.activity);
        let job = RunningJob { subject, grant, started: Instant::now(), activity };
        self.shared().jobs.insert(number, job);
        let wakeups = self.wakeups.clone();
        scope.spawn(move || {
            if let Err(error) = lease.serve() {
                lease.context.warn(format_args!("a job was left for later: {error}"));
            }
            let _ = wakeups.send(Wakeup::Ended(number));
        });
    }
}

impl RunningJob {
    fn as_seen_by(&self, asker: &Repository) -> Activity {
        let mut activity = self.activity.lock().expect("no holder panics").clone();
        activity.seconds = self.started.elapsed().as_secs();
        if self.subject.repository != *asker {
            activity.job = "a job of another repository".into();
        }
        activity
    }
}
