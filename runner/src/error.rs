//! Why jlkiln could not do its job. A build or check that fails is a result, not an error.

use std::io;
use std::path::{Path, PathBuf};

use jlkiln_dist::Error as StoreError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command line, the config or the project's files are wrong.
    #[error("{0}")]
    Usage(String),
    /// jlkiln will not go on, because doing so would mislead.
    #[error("{0}")]
    Refused(String),
    /// This machine lacks something, and waiting will not bring it.
    #[error("{0}")]
    Infrastructure(String),
    /// The queue, or a server that Julia or a package comes from, could not be reached or failed.
    #[error("{0}")]
    Unavailable(String),
    #[error(
        "{server} refused this client: {reason}. \
         Check the NATS credentials, and what they are permitted to do."
    )]
    QueueDenied { server: String, reason: String },
    #[error(
        "no space is left on the disk. Free some in {}, or move JLKILN_HOME.",
        folder.display()
    )]
    DiskFull { folder: PathBuf },
    #[error("cannot start {program}: {source}")]
    CannotStart { program: String, source: io::Error },
    #[error("interrupted")]
    Cancelled,
    #[error(transparent)]
    Store(StoreError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Whose error it is, which decides the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Usage,
    Refused,
    Infrastructure,
    Cancelled,
}

impl Error {
    /// Whether the same call may succeed a little later, with nothing changed. Every retry asks
    /// here.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unavailable(_) => true,
            Self::Store(error) => error.is_transient(),
            // The system is short of processes or memory, or a program is still being written.
            Self::CannotStart { source, .. } => matches!(
                source.kind(),
                io::ErrorKind::WouldBlock
                    | io::ErrorKind::OutOfMemory
                    | io::ErrorKind::ExecutableFileBusy
            ),
            Self::Usage(_)
            | Self::Refused(_)
            | Self::Infrastructure(_)
            | Self::QueueDenied { .. }
            | Self::DiskFull { .. }
            | Self::Cancelled
            | Self::Io(_) => false,
        }
    }

    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Usage(_) | Self::Store(StoreError::Invalid(_)) => ErrorKind::Usage,
            Self::Refused(_) | Self::Store(StoreError::Refused(_)) => ErrorKind::Refused,
            Self::Cancelled => ErrorKind::Cancelled,
            Self::Infrastructure(_)
            | Self::Unavailable(_)
            | Self::QueueDenied { .. }
            | Self::DiskFull { .. }
            | Self::CannotStart { .. }
            | Self::Store(_)
            | Self::Io(_) => ErrorKind::Infrastructure,
        }
    }

    /// The message, with the next step added where the system's own words have none.
    pub fn with_advice(&self) -> String {
        let (Self::Io(error) | Self::Store(StoreError::Io(error))) = self else {
            return self.to_string();
        };
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                format!("{self}. Free some space, or move JLKILN_HOME or the store.")
            }
            io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::PermissionDenied => {
                format!("{self}. Check that JLKILN_HOME and the store can be written.")
            }
            _ => self.to_string(),
        }
    }

    /// For a file of the user's that does not parse. `fault` starts with the line and column.
    pub fn in_file(path: &Path, fault: impl std::fmt::Display) -> Self {
        Self::Usage(format!("{}:{fault}", path.display()))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Cancelled => Self::Cancelled,
            other => Self::Store(other),
        }
    }
}

impl From<jlkiln_dist::Refusal> for Error {
    fn from(refusal: jlkiln_dist::Refusal) -> Self {
        Self::Store(refusal.into())
    }
}
