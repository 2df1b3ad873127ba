//! Where objects are kept: a folder, an S3 bucket, or any web server for reading.

mod folder;
mod http;
pub mod layout;
mod oidc;
mod s3;

use std::fmt;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::Duration;

use fs_err as fs;
use jiff::Timestamp;
use jlkiln_matrix::{Blob, Digest, text};

pub use self::http::async_client;
use crate::files::{self, FileLock, Hashing};
use crate::{Error, Refusal, Result};

/// How often a transfer that makes no progress is tried.
const ATTEMPTS: u32 = 4;

/// What a backend needs to tell whether an object has changed since it was read.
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

struct Opened {
    reader: Box<dyn Read + Send>,
    /// Where `reader` starts. A server may ignore the offset that was asked for.
    offset: u64,
    /// Absent where the content itself is the revision.
    etag: Option<String>,
}

trait Backend: Send + Sync {
    fn open(&self, key: &str, offset: u64) -> Result<Option<Opened>>;
    /// Returns `false` if `condition` did not hold. A reader never sees half an object.
    fn put(&self, key: &str, body: Body<'_>, condition: Condition<'_>) -> Result<bool>;
    fn list(&self, prefix: &str) -> Result<Vec<Listed>>;
    fn delete(&self, key: &str) -> Result<()>;

    fn public_address(&self) -> Option<String> {
        None
    }
}

pub struct Store {
    location: String,
    backend: Box<dyn Backend>,
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.location)
    }
}

impl Store {
    /// Opens a folder, `file://`, `s3://bucket/prefix` or an `http(s)://` address. It contacts nothing yet.
    pub fn open(location: &str) -> Result<Self> {
        let location = location.trim();
        let address = location.trim_end_matches("/index.html").trim_end_matches('/');
        let (scheme, rest) = address.split_once("://").unwrap_or(("", location));
        let backend: Box<dyn Backend> = match scheme.to_ascii_lowercase().as_str() {
            "" | "file" if !rest.is_empty() => return Self::folder(Path::new(rest)),
            "s3" => Box::new(s3::S3::new(rest)?),
            "http" | "https" => Box::new(http::Http::new(address)?),
            _ => {
                return Err(Error::Invalid(format!(
                    "`{location}` is not a store. Name a folder, s3://bucket/prefix or an https:// address."
                )));
            }
        };
        Ok(Self { location: address.into(), backend })
    }

    pub fn folder(path: &Path) -> Result<Self> {
        let path: std::path::PathBuf = std::path::absolute(path)?.components().collect();
        Ok(Self { location: path.display().to_string(), backend: Box::new(folder::Folder(path)) })
    }

    /// Where users most likely read the store. For a bucket, that is its address over HTTP.
    pub fn public_address(&self) -> String {
        self.backend.public_address().unwrap_or_else(|| self.location.clone())
    }

    /// The folder, if the store is one.
    pub fn local_path(&self) -> Option<&Path> {
        (!self.location.contains("://")).then(|| Path::new(&self.location))
    }

    /// Reads a whole object of at most `limit` bytes.
    pub fn get(&self, key: &str, limit: u64) -> Result<Option<(Vec<u8>, Revision)>> {
        retrying(|| {
            let Some(opened) = self.backend.open(key, 0)? else { return Ok(None) };
            let mut bytes = Vec::new();
            opened.reader.take(limit + 1).read_to_end(&mut bytes).map_err(|error| self.broke_off(key, &error))?;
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
        let (bytes, _) = self.get(key, limit)?.ok_or_else(|| Refusal::Missing { key: key.into() })?;
        match Digest::of(&bytes) {
            actual if actual == expected => Ok(bytes),
            actual => Err(Refusal::Changed { key: key.into(), expected, actual }.into()),
        }
    }

    pub fn exists(&self, key: &str) -> Result<bool> {
        retrying(|| Ok(self.backend.open(key, 0)?.is_some()))
    }

    /// Reads an object through, and fails unless it is `expected`.
    pub fn verify(&self, key: &str, expected: Blob) -> Result<()> {
        retrying(|| {
            let opened = self.backend.open(key, 0)?.ok_or_else(|| Refusal::Missing { key: key.into() })?;
            let reader = opened.reader.take(expected.size + 1);
            compare(key, expected, files::hash_reader(reader).map_err(|error| self.broke_off(key, &error))?)
        })
    }

    /// Copies an object to `path`, which appears only once the object has proved to be `expected`.
    ///
    /// A transfer that breaks off is resumed, here or by a later call. `progress` gets the bytes so far.
    pub fn download(&self, key: &str, expected: Blob, path: &Path, progress: &dyn Fn(u64)) -> Result<()> {
        let _lock = FileLock::wait(&path.with_file_name(".downloading"))?;
        let partial = path.with_added_extension("part");
        let mut resumed = partial.exists();
        let mut stalls = 0;
        loop {
            let before = partial.metadata().map_or(0, |metadata| metadata.len());
            match self.continue_download(key, expected, &partial, progress) {
                Ok(()) => return Ok(files::rename(&partial, path)?),
                Err(Error::Unavailable(reason)) => {
                    stalls = if partial.metadata().is_ok_and(|now| now.len() > before) { 0 } else { stalls + 1 };
                    if stalls == ATTEMPTS {
                        return Err(Error::Unavailable(format!("{reason}. Run the command again to resume.")));
                    }
                    pause(stalls);
                }
                Err(Error::Refused(refusal)) => {
                    files::optional(fs::remove_file(&partial))?;
                    // The fault may be in what an earlier process left, and not in the store.
                    if !std::mem::take(&mut resumed) {
                        return Err(refusal.into());
                    }
                }
                Err(other) => return Err(other),
            }
        }
    }

    fn continue_download(&self, key: &str, expected: Blob, partial: &Path, progress: &dyn Fn(u64)) -> Result<()> {
        let have = partial.metadata().map_or(0, |metadata| metadata.len());
        let have = if have < expected.size { have } else { 0 };
        let opened = self.backend.open(key, have)?.ok_or_else(|| Refusal::Missing { key: key.into() })?;
        let mut file = fs::OpenOptions::new().create(true).write(true).open(partial)?;
        file.set_len(opened.offset)?;
        file.seek(SeekFrom::End(0))?;
        let (mut output, mut buffer) = (Hashing::new(file), vec![0; 1 << 18]);
        let mut kept = fs::File::open(partial)?;
        while let count @ 1.. = kept.read(&mut buffer)? {
            output.absorb(&buffer[..count]);
        }
        let mut reader = opened.reader.take(expected.size + 1 - opened.offset);
        while let count @ 1.. = reader.read(&mut buffer).map_err(|error| self.broke_off(key, &error))? {
            output.write_all(&buffer[..count])?;
            progress(output.size());
        }
        compare(key, expected, output.blob())
    }

    /// Returns `false` if `condition` did not hold.
    pub fn put_if(&self, key: &str, body: Body<'_>, condition: Condition<'_>) -> Result<bool> {
        self.backend.put(key, body, condition)
    }

    pub fn put(&self, key: &str, body: Body<'_>) -> Result<()> {
        self.put_if(key, body, Condition::Always).map(drop)
    }

    /// Stores `file` and removes it, without a copy where a rename will do.
    pub fn put_moving(&self, key: &str, file: &Path) -> Result<()> {
        let rename =
            |path: &Path| path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::rename(file, path));
        if self.local_path().is_none_or(|folder| rename(&folder.join(key)).is_err()) {
            self.put(key, Body::File(file))?;
            fs::remove_file(file)?;
        }
        Ok(())
    }

    /// Every object under `folder`, which ends in a slash.
    pub fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.backend.list(folder)
    }

    pub fn delete(&self, key: &str) -> Result<()> {
        self.backend.delete(key)
    }

    fn broke_off(&self, key: &str, error: &io::Error) -> Error {
        Error::Unavailable(format!("reading {self}/{key} broke off: {}", causes(error)))
    }
}

fn compare(key: &str, expected: Blob, actual: Blob) -> Result<()> {
    if actual.size != expected.size {
        Err(Refusal::WrongSize { key: key.into(), expected: expected.size }.into())
    } else if actual != expected {
        Err(Refusal::Changed { key: key.into(), expected: expected.sha256, actual: actual.sha256 }.into())
    } else {
        Ok(())
    }
}

fn retrying<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for failures in 1..ATTEMPTS {
        match attempt() {
            Err(Error::Unavailable(_)) => pause(failures),
            other => return other,
        }
    }
    attempt()
}

fn pause(failures: u32) {
    std::thread::sleep(Duration::from_millis(100 << failures));
}

/// An error with its chain of causes, where network libraries put the useful part.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut chain: Vec<String> = std::iter::successors(Some(error), |e| e.source()).map(|e| e.to_string()).collect();
    chain.dedup_by(|cause, said| said.contains(cause.as_str()));
    chain.join(": ")
}
