//! Where objects are kept: a folder, an S3 bucket, a GitHub repository, or any web server for reading.

mod changes;
mod download;
mod folder;
pub mod github;
mod http;
pub mod layout;
pub mod network;
pub mod records;
mod s3;
mod settings;
mod storage;

use std::fmt;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use fs_err as fs;
use jiff::Timestamp;
use jlkiln_matrix::text::urls::without_credentials;
use jlkiln_matrix::{Blob, Digest, text};

use self::changes::Change;
pub(crate) use self::changes::Changes;
pub(crate) use self::download::DOWNLOAD_LOCK;
pub(crate) use self::http::is_unprotected;
use self::network::Interrupt;
pub use self::settings::{GitHubSettings, IdentityRequest, S3Credentials, S3Settings, Settings};
use self::storage::{Lookup, Opened, Storage};
use crate::{Error, Refusal, Result, files};

/// A read that fails is tried three more times, within a second and a half. That gets past a
/// dropped connection. Whether to sit out a longer outage is for the caller to say.
const READ_RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_times(3);

/// What a store needs to tell whether an object has changed since it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision(String);

#[derive(Clone, Copy, Debug)]
pub enum Condition<'a> {
    Always,
    Absent,
    Unchanged(&'a Revision),
}

#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    Bytes(&'a [u8]),
    File(&'a Path),
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub key: String,
    pub size: u64,
    pub modified: Timestamp,
}

pub struct Store {
    location: String,
    storage: Box<dyn Storage>,
    interrupt: Interrupt,
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.location)
    }
}

impl Store {
    /// As [`Self::open_with`], with the settings that the environment gives.
    pub fn open(location: &str) -> Result<Self> {
        Self::open_with(location, &Settings::from_environment())
    }

    /// Opens a folder, `file://`, `s3://bucket/prefix`, `github://owner/repository` or an
    /// `http(s)://` address. It contacts nothing yet.
    pub fn open_with(location: &str, settings: &Settings) -> Result<Self> {
        let interrupt = settings.interrupt.clone();
        let location = location.trim();
        let address = location.trim_end_matches("/index.html").trim_end_matches('/');
        let (scheme, rest) = address.split_once("://").unwrap_or(("", location));
        let storage: Box<dyn Storage> = match scheme.to_ascii_lowercase().as_str() {
            "" | "file" if !rest.is_empty() => {
                // A browser shows a folder's address with its spaces and letters escaped.
                let url = url::Url::parse(address).ok().filter(|url| url.scheme() == "file");
                let unescaped = url.and_then(|url| url.to_file_path().ok());
                let folder = unescaped.filter(|folder| folder.exists()).unwrap_or(rest.into());
                return Ok(Self { interrupt, ..Self::folder(&folder)? });
            }
            "github" => Box::new(github::GitHub::new(rest, &settings.github)?),
            "s3" => Box::new(s3::S3::new(rest, &settings.s3)?),
            "http" | "https" => Box::new(http::Http::new(address)?),
            _ => {
                return Err(Error::Invalid(format!(
                    "`{location}` is not a store. Name a folder, \
                     s3://bucket/prefix, github://owner/repository or an https:// address."
                )));
            }
        };
        Ok(Self { location: without_credentials(address), storage, interrupt })
    }

    pub fn folder(path: &Path) -> Result<Self> {
        let path: std::path::PathBuf = std::path::absolute(path)?.components().collect();
        Ok(Self {
            location: path.display().to_string(),
            storage: Box::new(folder::Folder(path)),
            interrupt: Interrupt::default(),
        })
    }

    /// Where users most likely read the store. For a bucket, that is its address over HTTP.
    pub fn public_address(&self) -> String {
        self.storage.public_address().unwrap_or_else(|| self.location.clone())
    }

    /// How the host keeps `key`, which has just been deleted, if it does. It ends with what removes it.
    pub(crate) fn history_of(&self, key: &str) -> Option<&'static str> {
        self.storage.history_of(key)
    }

    /// Where users download the large objects, if that is not beside the others.
    pub(crate) fn downloads_address(&self) -> Result<Option<String>> {
        self.storage.downloads_address()
    }

    /// Fails if users could not rely on what is published here.
    pub(crate) fn check_suitable(&self) -> Result<()> {
        self.storage.check_suitable()
    }

    /// Fails if a publication is sure to be refused, as far as a reader can tell.
    pub fn check_ready(&self) -> Result<()> {
        self.check_suitable().and_then(|()| self.storage.check_room())
    }

    /// The tag of the release on GitHub that the next publication would create.
    pub fn release_to_create(&self) -> Result<Option<String>> {
        self.storage.release_to_create()
    }

    /// Has the host serve what was written, where it does not do so by itself.
    pub fn deploy(&self) -> Result<()> {
        self.storage.deploy()
    }

    /// Whether anyone can read it, whatever its owner sets.
    pub fn is_always_public(&self) -> bool {
        self.location.to_ascii_lowercase().starts_with("github://")
    }

    /// The folder, if the store is one.
    pub fn local_path(&self) -> Option<&Path> {
        (!self.location.contains("://")).then(|| Path::new(&self.location))
    }

    /// Reads a whole object of at most `limit` bytes.
    pub fn get(&self, key: &str, limit: u64) -> Result<Option<(Vec<u8>, Revision)>> {
        retrying(|| {
            let Some(opened) = self.storage.open(key, 0, &Interrupt::default())?.found() else {
                return Ok(None);
            };
            let mut bytes = Vec::new();
            opened
                .reader
                .take(limit + 1)
                .read_to_end(&mut bytes)
                .map_err(|error| self.broke_off(key, &error))?;
            if bytes.len() as u64 > limit {
                let reason = format!("it is larger than the limit of {}", text::size(limit));
                return Err(Refusal::Malformed { what: key.into(), reason }.into());
            }
            let revision = Revision(opened.etag.unwrap_or_else(|| Digest::of(&bytes).to_string()));
            Ok(Some((bytes, revision)))
        })
    }

    /// Reads an object that must exist and have this digest.
    pub fn get_exact(&self, key: &str, expected: Digest, limit: u64) -> Result<Vec<u8>> {
        let (bytes, _) =
            self.get(key, limit)?.ok_or_else(|| Refusal::Missing { key: key.into() })?;
        match Digest::of(&bytes) {
            actual if actual == expected => Ok(bytes),
            actual => Err(Refusal::Changed { key: key.into(), expected, actual }.into()),
        }
    }

    pub fn exists(&self, key: &str) -> Result<bool> {
        retrying(|| self.storage.exists(key))
    }

    /// Whether `key` is there. Where that is cheap to find out, it must be `blob` too.
    pub fn holds(&self, key: &str, blob: Blob) -> Result<bool> {
        retrying(|| self.storage.holds(key, blob))
    }

    /// What the server says, if `key` seems to be missing only because it may not be read.
    pub(crate) fn denial(&self, key: &str) -> Option<String> {
        match self.storage.open(key, 0, &self.interrupt) {
            Ok(Lookup::Forbidden(denial)) => Some(denial),
            _ => None,
        }
    }

    pub(crate) fn check_interrupt(&self) -> Result<()> {
        self.interrupt.check()
    }

    /// Reads an object through, and fails unless it is `expected`.
    pub fn verify(&self, key: &str, expected: Blob) -> Result<()> {
        retrying(|| {
            let reader = self.open_transfer(key, 0)?.reader.take(expected.size + 1);
            let actual = files::hash_reader(reader).map_err(|error| self.broke_off(key, &error))?;
            compare(key, expected, actual)
        })
    }

    /// Opens an object that must exist, for a read that can be interrupted.
    fn open_transfer(&self, key: &str, offset: u64) -> Result<Opened> {
        tracing::debug!(store = %self, key, offset, "transfer");
        let opened = self.storage.open(key, offset, &self.interrupt)?.found();
        Ok(opened.ok_or_else(|| Refusal::Missing { key: key.into() })?)
    }

    /// Returns `false` if `condition` did not hold.
    pub fn put_if(&self, key: &str, body: Body<'_>, condition: Condition<'_>) -> Result<bool> {
        tracing::debug!(store = %self, key, "put");
        match body {
            Body::Bytes(_) => self.storage.put(key, body, condition, &Interrupt::default()),
            Body::File(_) => self.storage.put(key, body, condition, &self.interrupt),
        }
    }

    pub fn put(&self, key: &str, body: Body<'_>) -> Result<()> {
        self.put_if(key, body, Condition::Always).map(drop)
    }

    /// Stores `file` and removes it, without a copy where a rename will do.
    pub fn put_moving(&self, key: &str, file: &Path) -> Result<()> {
        let rename = |path: &Path| {
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::rename(file, path))
        };
        if self.local_path().is_none_or(|folder| rename(&folder.join(key)).is_err()) {
            self.put(key, Body::File(file))?;
            fs::remove_file(file)?;
        }
        Ok(())
    }

    /// Every object under `folder`, which ends in a slash.
    pub fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.storage.list(folder)
    }

    pub fn delete(&self, key: &str) -> Result<()> {
        self.storage.delete(key)
    }

    fn broke_off(&self, key: &str, error: &io::Error) -> Error {
        if let Err(cancelled) = self.interrupt.check() {
            return cancelled;
        }
        Error::Unavailable(format!("reading {self}/{key} broke off: {}", network::causes(error)))
    }
}

fn compare(key: &str, expected: Blob, actual: Blob) -> Result<()> {
    if actual.size != expected.size {
        Err(Refusal::WrongSize { key: key.into(), expected: expected.size }.into())
    } else if actual != expected {
        Err(Refusal::Changed { key: key.into(), expected: expected.sha256, actual: actual.sha256 }
            .into())
    } else {
        Ok(())
    }
}

fn retrying<T>(read: impl FnMut() -> Result<T>) -> Result<T> {
    read.retry(READ_RETRIES)
        .when(Error::is_transient)
        .notify(|error, wait| tracing::debug!(%error, ?wait, "reading again"))
        .call()
}

/// Why `store` gave no index.
pub(crate) fn no_index(store: &Store) -> Error {
    match store.denial(layout::INDEX) {
        Some(denial) => Error::Denied(format!(
            "{store} does not let this client read {}: {denial}. Check the address, and that \
             there are credentials which may read it and have not expired.",
            layout::INDEX
        )),
        None => Error::Invalid(format!(
            "{store} has no {}. Check the address, or publish with `jlkiln run`.",
            layout::INDEX
        )),
    }
}
