use std::io::ErrorKind;

use jiff::Timestamp;
use jlkiln_matrix::Digest;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What the store holds cannot be trusted, or does not fit.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The caller named something that cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The store does not accept these credentials.
    #[error("{0}")]
    Denied(String),
    /// A server could not be reached, or failed. Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    #[error("interrupted")]
    Cancelled,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// Whether the same call may succeed a little later, with nothing changed.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unavailable(_) => true,
            // A folder may be on a network drive.
            Self::Io(error) => matches!(
                error.kind(),
                ErrorKind::HostUnreachable
                    | ErrorKind::NetworkDown
                    | ErrorKind::NetworkUnreachable
                    | ErrorKind::NotConnected
                    | ErrorKind::ResourceBusy
                    | ErrorKind::StaleNetworkFileHandle
                    | ErrorKind::TimedOut
            ),
            Self::Refused(_) | Self::Invalid(_) | Self::Denied(_) | Self::Cancelled => false,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "{key} was changed after it was published: its SHA-256 digest is {actual}, not {expected}. \
         Tell the publisher."
    )]
    Changed { key: String, expected: Digest, actual: Digest },
    #[error(
        "{key} was changed after it was published: \
         its size is not the {expected} bytes that were signed. Tell the publisher."
    )]
    WrongSize { key: String, expected: u64 },
    #[error(
        "{key} is listed in the signed index, but is missing from the store. Tell the publisher."
    )]
    Missing { key: String },
    #[error(
        "{what} is damaged or was changed, so its signature cannot be checked: {reason}. \
         Tell the publisher."
    )]
    Malformed { what: String, reason: String },
    #[error(
        "the signature on {what} does not match key {key}: it was changed, \
         or signed with another key. \
         Check that `--key` names this publisher's public key."
    )]
    BadSignature { what: String, key: String },
    #[error("{what} has format {found}, and this jlkiln reads format {known}. Upgrade jlkiln.")]
    NewerFormat { what: String, found: u32, known: u32 },
    #[error("a newer jlkiln wrote {what}, and this one does not know {unknown}. Upgrade jlkiln.")]
    NewerContent { what: String, unknown: String },
    #[error(
        "the index is older than one seen before (sequence {found}, not {seen}): \
         the store was rolled back, \
         or a cache is stale. Try again later, or tell the publisher."
    )]
    RolledBack { found: u64, seen: u64 },
    #[error(
        "the index expired at {0}. Check this machine's clock, \
         or ask the publisher to run `jlkiln renew`."
    )]
    Expired(Timestamp),
    #[error(
        "the index belongs to another store: {found}, not {expected}. \
         If the publisher started the store anew, pass `--store-id {found}`."
    )]
    OtherStore { found: String, expected: String },
    #[error("the archive is unsafe: {0}. Nothing was installed. Tell the publisher.")]
    UnsafeArchive(String),
    #[error("{0}")]
    NothingFits(String),
    /// The store cannot hold an object of this size.
    #[error("{0}")]
    TooLarge(String),
}
