//! What all work on this machine shares: its settings, its cancellation, and where progress goes.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jlkiln_dist::files::FileLock;
use jlkiln_dist::store::network::Interrupt;
use jlkiln_dist::store::{S3Settings, Settings, Store};
use jlkiln_matrix::pkg::lock::JuliaSource;
use jlkiln_matrix::record::Record;
use jlkiln_supervise::Cancel;

use crate::host::home::Home;
use crate::host::sandbox::Sandbox;
use crate::{Error, Result};

pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(300);
const DEFAULT_CACHE_GB: u64 = 20;

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A piece of work has begun, such as `Building solver`.
    Started {
        verb: &'a str,
        subject: &'a str,
    },
    Phase(&'a str),
    /// The phase has reached so many of its items, and is at work on `subject`.
    Count {
        reached: u64,
        total: u64,
        subject: &'a str,
    },
    /// What the running children hold, in bytes.
    Memory(u64),
    Transfer {
        done: u64,
        total: u64,
    },
    /// A line from a child, with secrets removed.
    Output(&'a str),
    Finished(&'a Record),
    Warning(&'a str),
}

#[derive(Clone)]
pub struct Context {
    pub home: Home,
    pub cancel: Cancel,
    /// Where Julia may come from, in order.
    pub julia_sources: Vec<JuliaSource>,
    /// Files that no child may read, besides the usual places for credentials.
    pub secret_files: Vec<PathBuf>,
    /// A build first trims the caches to this size.
    pub cache_gb: u64,
    /// Whether all builds are one user's own, so that they may share their precompile caches.
    pub shares_caches: bool,
    /// How long a store may be away while there is work to bring to it or to take from it.
    pub patience: Duration,
    /// Whether a publication may replace another project's artifacts of the same names.
    pub takes_over_names: bool,
    pub s3: S3Settings,
    events: Arc<dyn Fn(Event<'_>) + Send + Sync>,
}

impl Context {
    pub fn from_environment(events: impl Fn(Event<'_>) + Send + Sync + 'static) -> Result<Self> {
        let cache_gb = std::env::var("JLKILN_CACHE_GB").ok().and_then(|text| text.parse().ok());
        Ok(Self {
            home: Home::locate()?,
            cancel: Cancel::default(),
            julia_sources: julia_sources()?,
            secret_files: Vec::new(),
            cache_gb: cache_gb.unwrap_or(DEFAULT_CACHE_GB),
            shares_caches: false,
            patience: DEFAULT_PATIENCE,
            takes_over_names: false,
            s3: Settings::from_environment().s3,
            events: Arc::new(events),
        })
    }

    /// A context for one of several jobs at once. It is cancelled apart, and its phases go to
    /// `on_phase`.
    pub fn for_job(&self, on_phase: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let events = Arc::clone(&self.events);
        let events = Arc::new(move |event: Event<'_>| match event {
            Event::Phase(phase) => on_phase(phase),
            Event::Count { .. } | Event::Memory(_) | Event::Transfer { .. } => {}
            _ => events(event),
        });
        Self { cancel: Cancel::default(), events, ..self.clone() }
    }

    pub fn emit(&self, event: Event<'_>) {
        (self.events)(event);
    }

    pub fn start(&self, verb: &str, subject: impl Display) {
        self.emit(Event::Started { verb, subject: &subject.to_string() });
    }

    pub fn warn(&self, message: impl Display) {
        self.emit(Event::Warning(&message.to_string()));
    }

    /// What ends a transfer when this context is cancelled.
    pub(crate) fn interrupt(&self) -> Interrupt {
        Interrupt(Arc::clone(&self.cancel.0))
    }

    /// A store whose transfers end when this context is cancelled.
    pub fn open_store(&self, location: &str) -> Result<Store> {
        let interrupt = self.interrupt();
        let settings = Settings { interrupt, s3: self.s3.clone(), ..Settings::from_environment() };
        Ok(Store::open_with(location, &settings)?)
    }

    pub fn sandbox(&self) -> Sandbox {
        Sandbox::open(&self.home, &self.secret_files)
    }

    pub fn check_cancelled(&self) -> Result<()> {
        if self.cancel.is_requested() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Takes a lock that another jlkiln may hold for a long time, and says so if it has to wait.
    pub fn lock(&self, path: &Path, what: &str) -> Result<FileLock> {
        let mut attempts = 0;
        loop {
            if let Some(lock) = FileLock::try_take(path)? {
                return Ok(lock);
            }
            attempts += 1;
            if attempts == 5 {
                self.start("Waiting", format_args!("for another jlkiln to finish with {what}"));
            }
            self.check_cancelled()?;
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

fn julia_sources() -> Result<Vec<JuliaSource>> {
    let names = std::env::var("JLKILN_JULIA_SOURCE").unwrap_or_default();
    if names.is_empty() {
        return Ok(JuliaSource::ALL.to_vec());
    }
    let sources: Result<_, String> = names.split(',').map(str::parse).collect();
    sources.map_err(|reason| Error::Usage(format!("JLKILN_JULIA_SOURCE: {reason}")))
}
