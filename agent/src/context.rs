use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use jlkiln_matrix::lock::JuliaSource;
use jlkiln_matrix::record::Record;
use jlkiln_supervise::Cancel;

use crate::home::Home;
use crate::{Error, Result};

const DEFAULT_CACHE_GB: u64 = 20;

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A piece of work has begun, such as `Building solver`.
    Started {
        verb: &'a str,
        subject: &'a str,
    },
    Phase(&'a str),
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

/// What all work on this machine shares.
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
    source_folders: Mutex<BTreeSet<PathBuf>>,
    events: Arc<dyn Fn(Event<'_>) + Send + Sync>,
}

impl Context {
    pub fn from_environment(events: impl Fn(Event<'_>) + Send + Sync + 'static) -> Result<Self> {
        let julia_sources = match std::env::var("JLKILN_JULIA_SOURCE").ok().filter(|name| !name.is_empty()) {
            Some(names) => {
                let sources: Result<_, String> = names.split(',').map(str::parse).collect();
                sources.map_err(|reason| Error::Usage(format!("JLKILN_JULIA_SOURCE: {reason}")))?
            }
            None => JuliaSource::ALL.to_vec(),
        };
        Ok(Self {
            home: Home::locate()?,
            cancel: Cancel::default(),
            julia_sources,
            secret_files: Vec::new(),
            shares_caches: false,
            source_folders: Mutex::default(),
            cache_gb: std::env::var("JLKILN_CACHE_GB")
                .ok()
                .and_then(|text| text.parse().ok())
                .unwrap_or(DEFAULT_CACHE_GB),
            events: Arc::new(events),
        })
    }

    /// A context for one of several jobs at once. It is cancelled apart, and its phases go to `on_phase`.
    pub(crate) fn for_job(&self, on_phase: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let events = Arc::clone(&self.events);
        Self {
            home: self.home.clone(),
            cancel: Cancel::default(),
            julia_sources: self.julia_sources.clone(),
            secret_files: self.secret_files.clone(),
            cache_gb: self.cache_gb,
            shares_caches: self.shares_caches,
            source_folders: Mutex::default(),
            events: Arc::new(move |event| match event {
                Event::Phase(phase) => on_phase(phase),
                Event::Memory(_) | Event::Transfer { .. } => {}
                _ => events(event),
            }),
        }
    }

    pub fn emit(&self, event: Event<'_>) {
        (self.events)(event);
    }

    pub fn start(&self, verb: &str, subject: impl std::fmt::Display) {
        self.emit(Event::Started { verb, subject: &subject.to_string() });
    }

    /// Notes a folder of the user's sources, which no check may see.
    pub(crate) fn add_source_folder(&self, folder: &Path) {
        self.source_folders.lock().expect("no holder panics").insert(folder.into());
    }

    pub(crate) fn source_folders(&self) -> BTreeSet<PathBuf> {
        self.source_folders.lock().expect("no holder panics").clone()
    }

    pub(crate) fn check_cancelled(&self) -> Result<()> {
        if self.cancel.is_requested() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Takes a lock that another jlkiln may hold for a long time, and says so if it has to wait.
    pub(crate) fn lock(&self, path: &Path, what: &str) -> Result<jlkiln_dist::files::FileLock> {
        for attempt in 0.. {
            if let Some(lock) = jlkiln_dist::files::FileLock::try_take(path)? {
                return Ok(lock);
            }
            if attempt == 5 {
                self.start("Waiting", format_args!("for another jlkiln to finish with {what}"));
            }
            self.check_cancelled()?;
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        unreachable!("the loop has no end")
    }
}
