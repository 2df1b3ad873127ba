use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use jlkiln_matrix::lock::JuliaSource;
use jlkiln_matrix::record::Record;
use jlkiln_supervise::Cancel;

use crate::home::Home;
use crate::{Error, Result};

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
    source_folders: Mutex<BTreeSet<PathBuf>>,
    events: Box<dyn Fn(Event<'_>) + Send + Sync>,
}

impl Context {
    pub fn from_environment(events: impl Fn(Event<'_>) + Send + Sync + 'static) -> Result<Self> {
        let julia_sources = match std::env::var("JLKILN_JULIA_SOURCE").ok().filter(|name| !name.is_empty()) {
            Some(name) => vec![name.parse().map_err(|reason| Error::Usage(format!("JLKILN_JULIA_SOURCE: {reason}")))?],
            None => JuliaSource::ALL.to_vec(),
        };
        Ok(Self {
            home: Home::locate()?,
            cancel: Cancel::default(),
            julia_sources,
            secret_files: Vec::new(),
            source_folders: Mutex::default(),
            events: Box::new(events),
        })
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
