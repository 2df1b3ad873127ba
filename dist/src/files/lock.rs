//! A lock between processes, which may be on several nodes of a cluster.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use fs_err as fs;

use super::claims::Claim;

/// The waits between tries, where the system's own lock keeps nobody out.
const WAITS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_max_delay(Duration::from_millis(500))
    .with_jitter()
    .without_max_times();

/// It ends when it is dropped, or its holder dies.
///
/// On a cluster's file system, `flock` may fail, or hold only on one node. So on Linux a lock is a
/// [`Claim`] too. Windows' locks hold on network drives.
#[derive(Debug)]
pub struct FileLock {
    _claim: Option<Claim>,
    _file: File,
}

fn open(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    Ok(fs::OpenOptions::new().create(true).read(true).append(true).open(path)?.into())
}

impl FileLock {
    pub fn wait(path: &Path) -> io::Result<Self> {
        let file = open(path)?;
        let locked = file.lock();
        if cfg!(windows) {
            return locked.map(|()| Self { _claim: None, _file: file });
        }
        let mut waits = WAITS.build();
        loop {
            if let Some(claim) = Claim::try_take(path)? {
                return Ok(Self { _claim: Some(claim), _file: file });
            }
            std::thread::sleep(waits.next().expect("there is no last wait"));
        }
    }

    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let file = open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) if cfg!(windows) => Err(error),
            _ if cfg!(windows) => Ok(Some(Self { _claim: None, _file: file })),
            _ => Ok(Claim::try_take(path)?.map(|claim| Self { _claim: Some(claim), _file: file })),
        }
    }
}
