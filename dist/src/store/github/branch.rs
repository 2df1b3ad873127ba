//! One folder of a branch, through git's own objects.
//!
//! GitHub moves a branch only to a commit that follows its head. That is the compare-and-swap.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use jlkiln_matrix::text;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, ApiError, Method};
use super::lag;
use crate::store::{Change, Condition, Listed, Lookup, Opened, layout};
use crate::{Error, Result};

/// GitHub's limit on a file in a repository.
const MAX_FILE_SIZE: usize = 100 << 20;
/// A text up to this size travels inside its tree, and so needs no call of its own.
const MAX_INLINE_SIZE: usize = 4 << 20;
/// The waits of a writer that keeps losing the race for the branch.
const CONFLICT_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .with_max_times(60);

pub(super) struct Branch {
    api: Arc<Api>,
    name: &'static str,
    folder: String,
    known: Mutex<Known>,
    /// The threads of one process take turns, since each lost race costs calls.
    writing: Mutex<()>,
}

/// What this process has learnt of the branch, from its reads and from the replies to its writes.
#[derive(Default)]
struct Known {
    newest: Option<String>,
    seen: BTreeSet<String>,
    /// The commits that were seen before a write of this process. A read that names one is behind.
    passed: BTreeSet<String>,
    /// The last commit whose files were read.
    loaded: Option<Arc<Head>>,
}

impl Known {
    fn note_read(&mut self, commit: &str) {
        if !self.passed.contains(commit) {
            self.seen.insert(commit.into());
            self.newest = Some(commit.into());
        }
    }

    fn note_write(&mut self, commit: &str) {
        self.passed.append(&mut self.seen);
        self.note_read(commit);
    }
}

/// The newest commit, with the files of the folder by their key.
struct Head {
    commit: Commit,
    files: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Object {
    sha: String,
}

#[derive(Deserialize)]
struct Commit {
    sha: String,
    tree: Object,
    committer: Committer,
}

/// A commit as the log of a path gives it.
#[derive(Deserialize)]
struct Logged {
    #[serde(default)]
    sha: String,
    #[serde(default)]
    parents: Vec<Object>,
    commit: LoggedCommit,
}

#[derive(Deserialize)]
struct LoggedCommit {
    committer: Committer,
}

#[derive(Deserialize)]
struct Committer {
    date: Timestamp,
}

#[derive(Deserialize)]
struct Tree {
    tree: Vec<Entry>,
    truncated: bool,
}

#[derive(Deserialize)]
struct Entry {
    path: String,
    sha: String,
    /// A folder has none.
    size: Option<u64>,
}

impl Branch {
    pub fn new(api: &Arc<Api>, name: &'static str, folder: &str) -> Self {
        Self {
            api: Arc::clone(api),
            name,
            folder: folder.into(),
            known: Mutex::default(),
            writing: Mutex::default(),
        }
    }

    pub fn open(&self, key: &str) -> Result<Lookup> {
        let head = self.head()?;
        let Some(file) = head.as_ref().and_then(|head| head.files.get(key)) else {
            return Ok(Lookup::Missing);
        };
        let path = format!("/git/blobs/{}", file.sha);
        let reader = Box::new(Cursor::new(self.api.get_raw(&path, file.size.unwrap_or(0))?));
        Ok(Lookup::Found(Opened { reader, offset: 0, etag: Some(file.sha.clone()) }))
    }

    pub fn has(&self, key: &str) -> Result<bool> {
        Ok(self.head()?.is_some_and(|head| head.files.contains_key(key)))
    }

    /// A file's own time costs a call, and matters only for a marker. Any other has the head's.
    pub fn list(&self, prefix: &str) -> Result<Vec<Listed>> {
        let Some(head) = self.head()? else { return Ok(Vec::new()) };
        let mut found = Vec::new();
        for (key, file) in head.files.iter().filter(|(key, _)| key.starts_with(prefix)) {
            let own = if layout::is_marker(key) { self.last_change(&head, key)? } else { None };
            let modified = own.map_or(head.commit.committer.date, |it| it.commit.committer.date);
            found.push(Listed { key: key.clone(), size: file.size.unwrap_or(0), modified });
        }
        Ok(found)
    }

    /// The newest commit. The branch is made if there is none.
    pub fn ensure_exists(&self) -> Result<String> {
        loop {
            match self.head()? {
                Some(head) => return Ok(head.commit.sha.clone()),
                None => self.commit(&[], Condition::Always)?,
            };
        }
    }

    /// Applies all of `changes` in one commit. Returns `false` if `condition` did not hold for the
    /// first of them.
    pub fn commit(&self, changes: &[Change], condition: Condition<'_>) -> Result<bool> {
        let _turn = self.writing.lock().expect("no thread panics with it");
        let mut head = self.head()?;
        for wait in CONFLICT_BACKOFF.build() {
            let first = changes.first().and_then(|change| head.as_ref()?.files.get(&change.key));
            let holds = match condition {
                Condition::Always => true,
                Condition::Absent => first.is_none(),
                Condition::Unchanged(revision) => first.is_some_and(|it| it.sha == revision.0),
            };
            if !holds {
                return Ok(false);
            }
            let entries = self.entries(head.as_deref(), changes)?;
            if entries.is_empty() {
                return Ok(true);
            }
            let error = match self.push(head.as_deref(), &entries) {
                Ok(()) => return Ok(true),
                Err(error) if error.is_conflict() => error,
                Err(error) => return Err(error.into()),
            };
            std::thread::sleep(wait);
            let former = head.as_ref().map(|head| &head.commit.sha);
            let moved = || Ok(self.head()?.filter(|now| Some(&now.commit.sha) != former));
            head = lag::wait_for(moved)?;
            if head.is_none() {
                return Err(Error::Denied(format!(
                    "{}. Check that no rule protects the branch {}.",
                    error.reason, self.name
                )));
            }
        }
        Err(Error::Unavailable(format!("others kept changing the branch {}", self.name)))
    }

    /// What the new tree has in the place of that of `head`.
    fn entries(&self, head: Option<&Head>, changes: &[Change]) -> Result<Vec<Value>> {
        let file = |path: &str| json!({ "path": path, "mode": "100644", "type": "blob" });
        let mut entries = Vec::new();
        if head.is_none() {
            // Pages then serves the files as they are, and no tree is ever empty.
            entries.push(file(".nojekyll"));
            entries[0]["content"] = "\n".into();
        }
        for Change { key, content } in changes {
            let mut entry = file(&format!("{}/{key}", self.folder));
            let text = content.as_ref().and_then(|bytes| str::from_utf8(bytes).ok());
            match (content, text) {
                (_, Some(text)) if (1..MAX_INLINE_SIZE).contains(&text.len()) => {
                    entry["content"] = text.into();
                }
                (Some(bytes), _) => entry["sha"] = self.put_blob(key, bytes)?,
                (None, _) if head.is_some_and(|head| head.files.contains_key(key)) => {
                    entry["sha"] = Value::Null;
                }
                (None, _) => continue,
            }
            entries.push(entry);
        }
        Ok(entries)
    }

    fn put_blob(&self, key: &str, bytes: &[u8]) -> Result<Value> {
        if bytes.len() > MAX_FILE_SIZE {
            return Err(Error::Invalid(format!(
                "{key} has {}, and GitHub takes no file of over 100 MiB. \
                 Drop old results with `jlkiln gc --keep 5`, or publish to S3.",
                text::size(bytes.len() as u64)
            )));
        }
        let blob = json!({ "encoding": "base64", "content": BASE64_STANDARD.encode(bytes) });
        Ok(self.api.send(Method::POST, "/git/blobs", &blob)?["sha"].clone())
    }

    fn push(&self, head: Option<&Head>, entries: &[Value]) -> Result<(), ApiError> {
        let mut tree = json!({ "tree": entries });
        if let Some(head) = head {
            tree["base_tree"] = json!(head.commit.tree.sha);
        }
        let tree = self.api.send(Method::POST, "/git/trees", &tree)?;
        if head.is_some_and(|head| tree["sha"] == head.commit.tree.sha) {
            return Ok(());
        }
        let commit = json!({
            "message": format!("Update {}", self.folder),
            "tree": tree["sha"],
            "parents": Vec::from_iter(head.map(|head| &head.commit.sha)),
        });
        let sha = &self.api.send(Method::POST, "/git/commits", &commit)?["sha"];
        let reference = format!("refs/heads/{}", self.name);
        let moved = if head.is_some() {
            let body = json!({ "sha": sha, "force": false });
            self.api.send(Method::PATCH, &format!("/git/{reference}"), &body)
        } else {
            self.api.send(Method::POST, "/git/refs", &json!({ "ref": reference, "sha": sha }))
        };
        moved?;
        self.known().note_write(sha.as_str().unwrap_or_default());
        Ok(())
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().expect("no thread panics with it")
    }

    /// `None` if there is no such branch.
    fn head(&self) -> Result<Option<Arc<Head>>> {
        #[derive(Deserialize)]
        struct Reference {
            object: Object,
        }
        // The lock is held throughout, so that no write of another thread comes between.
        let mut known = self.known();
        let reference = self.api.find::<Reference>(&format!("/git/ref/heads/{}", self.name))?;
        if let Some(Reference { object }) = reference {
            known.note_read(&object.sha);
        }
        let Some(newest) = known.newest.clone() else { return Ok(None) };
        if known.loaded.as_ref().is_none_or(|head| head.commit.sha != newest) {
            let commit: Commit = self.api.get(&format!("/git/commits/{newest}"))?;
            known.loaded = Some(Arc::new(Head { files: self.files_of(&commit)?, commit }));
        }
        Ok(known.loaded.clone())
    }

    fn files_of(&self, commit: &Commit) -> Result<BTreeMap<String, Entry>> {
        let top: Tree = self.api.get(&format!("/git/trees/{}", commit.tree.sha))?;
        let Some(folder) = top.tree.iter().find(|entry| entry.path == self.folder) else {
            return Ok(BTreeMap::new());
        };
        let all: Tree = self.api.get(&format!("/git/trees/{}?recursive=1", folder.sha))?;
        if all.truncated {
            return Err(Error::Invalid(format!(
                "the folder {} of the branch {} has more files than GitHub lists. \
                 Publish to another folder, or to S3.",
                self.folder, self.name
            )));
        }
        let files = all.tree.into_iter().filter(|entry| entry.size.is_some());
        Ok(files.map(|entry| (entry.path.clone(), entry)).collect())
    }

    /// The commit that has deleted `key`, which must not be there now. `None` if it never was.
    pub fn deleter_of(&self, key: &str) -> Result<Option<String>> {
        let Some(head) = self.head()? else { return Ok(None) };
        let Some(Logged { sha, parents, .. }) = self.last_change(&head, key)? else {
            return Ok(None);
        };
        let Some(parent) = parents.first() else { return Ok(None) };
        let before: Commit = self.api.get(&format!("/git/commits/{}", parent.sha))?;
        Ok(self.files_of(&before)?.contains_key(key).then_some(sha))
    }

    fn last_change(&self, head: &Head, key: &str) -> Result<Option<Logged>> {
        let path =
            format!("/commits?sha={}&path={}/{key}&per_page=1", head.commit.sha, self.folder);
        Ok(self.api.get::<Vec<Logged>>(&path)?.into_iter().next())
    }
}
