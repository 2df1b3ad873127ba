//! `jlkiln agent`: takes the jobs that this machine can serve from the queue. It listens on no port.

mod capacity;
mod config;
mod lease;

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::Scope;
use std::time::{Duration, Instant};

use jlkiln_matrix::machine::Machine;
use jlkiln_supervise::Cancel;

use self::capacity::{Capacity, Grant};
pub use self::config::Config;
use self::lease::Lease;
use crate::build::workspace;
use crate::queue::lane::{Lane, Need};
use crate::queue::roll::{Activity, Card};
use crate::queue::tickets::Outlet;
use crate::queue::{Queue, Repository};
use crate::{Context, Error, Event, Result, probe, toolchain};

/// How often an agent looks for tickets that nobody rang about, such as those of an agent that died.
const POLL: Duration = Duration::from_secs(3);
/// How often an idle agent probes its machine, whose driver may be replaced under it. A busy one does so at each poll.
const PROBE: Duration = Duration::from_secs(60);
const KEEP_JULIAS: usize = 6;

enum Wake {
    /// The subject of a lane with new tickets.
    Bell(String),
    Ended(u64),
}

struct Running {
    lane: Lane,
    grant: Grant,
    started: Instant,
    activity: Arc<Mutex<Activity>>,
}

type Jobs = Arc<Mutex<BTreeMap<u64, Running>>>;

struct Agent<'a> {
    context: &'a Context,
    config: &'a Config,
    queue: &'a Queue,
    name: &'a str,
    capacity: Capacity,
    probed: Instant,
    /// Those of `capacity`, for the roll.
    machines: Arc<Mutex<Vec<Machine>>>,
    jobs: Jobs,
    taken: u64,
    /// The lanes that may hold a ticket, in the order of their turns.
    lanes: VecDeque<(Lane, Option<Outlet>)>,
    wake: Sender<Wake>,
}

fn host_name() -> String {
    let named =
        std::env::var("COMPUTERNAME").ok().or_else(|| std::fs::read_to_string("/proc/sys/kernel/hostname").ok());
    named.map_or("agent".into(), |name| name.trim().into())
}

/// Waits for a server that cannot be reached, since a machine may start before its network does.
fn connect(context: &Context, config: &Config, name: &str, drain: &Cancel) -> Result<Option<Queue>> {
    let mut warned = false;
    while !drain.is_requested() {
        match Queue::connect(&config.access()?, name).and_then(Queue::set_up) {
            Err(Error::Infrastructure(reason)) if !std::mem::replace(&mut warned, true) => {
                context.emit(Event::Warning(&format!("{}. Trying until it answers.", reason.trim_end_matches('.'))));
            }
            Err(Error::Infrastructure(_)) => std::thread::sleep(Duration::from_secs(1)),
            other => return other.map(Some),
        }
    }
    Ok(None)
}

/// Runs until `drain` is requested and its jobs have ended. If `context` is cancelled too, they go back to the queue.
pub fn run(context: &Context, config: &Config, drain: &Cancel) -> Result<()> {
    context.home.prepare()?;
    let name = &config.name.clone().unwrap_or_else(host_name);
    let capacity = Capacity::new(config, probe::hosts(&config.roots)?);
    let Some(queue) = &connect(context, config, name, drain)? else { return Ok(()) };
    let (wake, wakes) = mpsc::channel();
    let (probed, machines) = (Instant::now(), Arc::new(Mutex::new(capacity.machines())));
    let mut agent = Agent {
        context,
        config,
        queue,
        name,
        capacity,
        probed,
        machines,
        jobs: Jobs::default(),
        taken: 0,
        lanes: VecDeque::new(),
        wake,
    };
    for allowed in &config.repositories {
        queue.listen(allowed.name.bell(), agent.wake.clone(), Wake::Bell)?;
        queue.answer_roll(&allowed.name, agent.card(allowed.name.clone(), drain.clone()))?;
    }
    let repositories: Vec<String> = config.repositories.iter().map(|allowed| allowed.name.to_string()).collect();
    context.start(
        "Ready",
        format_args!("{name}, on {}, for {}", agent.capacity.hosts[0].machine.os, repositories.join(", ")),
    );
    std::thread::scope(|scope| agent.serve(scope, &wakes, drain));
    Ok(())
}

impl<'a> Agent<'a> {
    fn jobs(&self) -> MutexGuard<'_, BTreeMap<u64, Running>> {
        self.jobs.lock().expect("no holder panics")
    }

    /// What `asker` is told. It learns that the machine is busy for others, but not with what.
    fn card(&self, asker: Repository, drain: Cancel) -> impl Fn() -> Card + use<> {
        let machines = Arc::clone(&self.machines);
        let (name, jobs, only) = (self.name.to_owned(), Arc::clone(&self.jobs), self.config.only);
        move || {
            let describe = |job: &Running| {
                let own = job.activity.lock().expect("no holder panics").clone();
                let what = if job.lane.repository == asker { own.job } else { "a job of another repository".into() };
                Activity { job: what, seconds: job.started.elapsed().as_secs(), phase: own.phase }
            };
            Card {
                name: name.clone(),
                version: env!("CARGO_PKG_VERSION").into(),
                machines: machines.lock().expect("no holder panics").clone(),
                only,
                draining: drain.is_requested(),
                jobs: jobs.lock().expect("no holder panics").values().map(describe).collect(),
            }
        }
    }

    fn serve<'scope>(&mut self, scope: &'scope Scope<'scope, 'a>, wakes: &Receiver<Wake>, drain: &Cancel) {
        let (mut polled, mut failing, mut untidy) = (None::<Instant>, false, true);
        while !drain.is_requested() {
            if self.jobs().is_empty() && std::mem::take(&mut untidy) {
                workspace::evict(self.context);
                toolchain::prune(self.context, self.config.keep_julias.unwrap_or(KEEP_JULIAS));
            }
            let is_due = polled.is_none_or(|at| at.elapsed() > POLL);
            polled = if is_due { Some(Instant::now()) } else { polled };
            match (is_due.then(|| self.poll()).transpose().and_then(|_| self.take(scope)), failing) {
                (Ok(()), true) if is_due => {
                    self.context.start("Connected", "again");
                    failing = false;
                }
                (Ok(()), _) => {}
                (Err(error), _) => {
                    if !std::mem::replace(&mut failing, true) {
                        self.context.emit(Event::Warning(&format!("{error}. Trying until it answers.")));
                    }
                    self.lanes.clear();
                    self.queue.repair();
                }
            }
            untidy |= self.wait(wakes);
        }
        self.context.start(
            "Draining",
            format_args!("with {} jobs running. A second signal hands them back.", self.jobs().len()),
        );
        while !self.jobs().is_empty() {
            self.wait(wakes);
        }
    }

    /// Sleeps a moment, or until something happens. Returns whether a job has ended that used the disk.
    fn wait(&mut self, wakes: &Receiver<Wake>) -> bool {
        let mut used_disk = false;
        for wake in wakes.recv_timeout(Duration::from_millis(250)).into_iter().chain(wakes.try_iter()) {
            match wake {
                Wake::Bell(subject) => Lane::parse(&subject).into_iter().for_each(|lane| self.consider(lane)),
                Wake::Ended(id) => {
                    used_disk |= self.jobs().remove(&id).is_some_and(|job| job.lane.need != Need::Nothing)
                }
            }
        }
        used_disk
    }

    fn consider(&mut self, lane: Lane) {
        let is_allowed = self.config.repositories.iter().any(|allowed| allowed.name == lane.repository);
        let is_served = lane.need.is_of(self.config.only) && self.capacity.serves(&lane.need);
        if is_allowed && is_served && self.lanes.iter().all(|(known, _)| *known != lane) {
            self.lanes.push_back((lane, None));
        }
    }

    fn poll(&mut self) -> Result<()> {
        for allowed in &self.config.repositories {
            self.queue.busy_lanes(&allowed.name)?.into_iter().for_each(|lane| self.consider(lane));
        }
        Ok(())
    }

    /// Takes a ticket from each lane in turn, while there are tickets and room.
    fn take<'scope>(&mut self, scope: &'scope Scope<'scope, 'a>) -> Result<()> {
        if self.probed.elapsed() > if self.lanes.is_empty() { PROBE } else { POLL } {
            self.capacity.hosts = probe::hosts(&self.config.roots)?;
            self.lanes.retain(|(lane, _)| self.capacity.serves(&lane.need));
            *self.machines.lock().expect("no holder panics") = self.capacity.machines();
            self.probed = Instant::now();
        }
        loop {
            let room = {
                let jobs = self.jobs();
                let grants: Vec<&Grant> = jobs.values().map(|job| &job.grant).collect();
                self.lanes
                    .iter()
                    .enumerate()
                    .find_map(|(at, (lane, _))| Some((at, self.capacity.grant(&lane.need, &grants)?)))
            };
            let Some((at, grant)) = room else { return Ok(()) };
            let (lane, outlet) = self.lanes.remove(at).expect("the lane was just found");
            let outlet = outlet.map_or_else(|| self.queue.outlet(&lane), Ok)?;
            let Some(delivery) = self.queue.take(&outlet)? else { continue };
            self.lanes.push_back((lane.clone(), Some(outlet)));

            let allowed = self.config.repositories.iter().find(|allowed| allowed.name == lane.repository);
            let lease = Lease {
                context: self.context,
                queue: self.queue,
                agent: self.name,
                allowed: allowed.expect("only the lanes of allowed repositories are kept"),
                delivery,
                host: grant.host.clone(),
                activity: Arc::default(),
            };
            self.taken += 1;
            let (id, wake, activity) = (self.taken, self.wake.clone(), Arc::clone(&lease.activity));
            self.jobs().insert(id, Running { lane, grant, started: Instant::now(), activity });
            scope.spawn(move || {
                if let Err(error) = lease.serve() {
                    lease.context.emit(Event::Warning(&format!("a job was left for later: {error}")));
                }
                let _ = wake.send(Wake::Ended(id));
            });
        }
    }
}
