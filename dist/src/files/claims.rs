//! Taking a lock with nothing but files, on Linux.
//!
//! Each contender writes a file of its own beside the lock, and then looks for those of others. Of
//! two, at least one sees the other and withdraws. A file whose process has died does not count. For
//! a process on another node, that shows only in the file no longer being touched.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, SystemTime};

use fs_err as fs;
use jlkiln_matrix::Digest;

use super::{optional, random_id};

const HEARTBEAT: Duration = Duration::from_secs(5);
/// NFS may show a file's old time for a minute.
const LIFETIME: Duration = Duration::from_secs(90);

/// Processes with the same value know each other by the same process ids.
static NODE: LazyLock<String> = LazyLock::new(|| {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    match (boot, std::fs::read_link("/proc/self/ns/pid")) {
        (Ok(boot), Ok(namespace)) => Digest::of(format!("{boot}{}", namespace.display())).short(),
        _ => random_id(),
    }
});

/// When the process `id` started, if it is alive. That tells it from a later one with its id.
fn start_of(id: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let fields: Vec<&str> = status.rsplit_once(") ")?.1.split(' ').collect();
    let is_zombie = fields[0] == "Z";
    fields.get(19).filter(|_| !is_zombie).map(|start| start.to_string())
}

#[derive(Debug)]
pub(super) struct Claim {
    file: PathBuf,
    /// The thread that touches the file ends with this.
    _heartbeat: mpsc::Sender<()>,
}

impl Claim {
    pub fn try_take(lock: &Path) -> io::Result<Option<Self>> {
        let prefix = format!("{}.claim-", lock.file_name().unwrap_or_default().to_string_lossy());
        let id = std::process::id().to_string();
        let start = start_of(&id).unwrap_or_default();
        let file = lock.with_file_name(format!("{prefix}{}-{id}-{start}-{}", *NODE, random_id()));
        // The nodes' clocks may differ, so every time here is the file system's.
        let now = fs::File::create_new(&file)?.metadata()?.modified()?;
        let claim = Self { _heartbeat: keep_touching(file.clone()), file };

        let folder = std::path::absolute(lock)?.with_file_name("");
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let Some(holder) = name.to_str().and_then(|name| name.strip_prefix(&prefix)) else {
                continue;
            };
            if Some(name.as_os_str()) == claim.file.file_name() {
                continue;
            }
            if is_held(holder, &entry.path(), now)? {
                return Ok(None);
            }
            let _ = fs::remove_file(entry.path());
        }
        Ok(Some(claim))
    }
}

/// `holder` is the part of the name of `file` that says whose it is.
fn is_held(holder: &str, file: &Path, now: SystemTime) -> io::Result<bool> {
    if let [node, id, start, _] = holder.split('-').collect::<Vec<_>>()[..]
        && node == *NODE
        && !start.is_empty()
    {
        return Ok(start_of(id).as_deref() == Some(start));
    }
    let Some(claim) = optional(fs::metadata(file))? else { return Ok(false) };
    Ok(now.duration_since(claim.modified()?).unwrap_or_default() < LIFETIME)
}

fn keep_touching(path: PathBuf) -> mpsc::Sender<()> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        while receiver.recv_timeout(HEARTBEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
            // A write takes its time from the file server.
            let _ = File::options().write(true).open(&path).and_then(|mut it| it.write_all(b"."));
        }
    });
    sender
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.file);
    }
}

#[cfg(all(test, unix))]
#[test]
fn a_claim_counts_until_its_holder_is_gone() {
    let folder = tempfile::tempdir().unwrap();
    let lock = folder.path().join("lock");
    let is_free = || Claim::try_take(&lock).unwrap().is_some();
    let own = Claim::try_take(&lock).unwrap();
    assert!(own.is_some() && !is_free());
    drop(own);

    File::create(folder.path().join(format!("lock.claim-{}-1-never-0", *NODE))).unwrap();
    assert!(is_free(), "the process of this node has died");

    let remote = File::create(folder.path().join("lock.claim-other-1-1-0")).unwrap();
    assert!(!is_free(), "another node has just touched its claim");
    remote.set_modified(SystemTime::now() - 2 * LIFETIME).unwrap();
    assert!(is_free());
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
