//! The names of a store's objects. Those named by a digest never change.

use jlkiln_matrix::Digest;

pub const INDEX: &str = "index.json";
/// The chain of key rotations.
pub const ROTATIONS: &str = "rotations.json";
/// A copy of the public key, for convenience. Clients never trust it.
pub const PUBLIC_KEY: &str = "jlkiln.pub";
/// Where each publisher at work says which objects it needs.
pub const PENDING: &str = "pending/";
/// Where `gc` says that it is deleting.
pub const COLLECTING: &str = "collecting/";

/// The folders that `gc` sweeps.
pub const OBJECT_FOLDERS: [&str; 5] = ["archives/", "attestations/", "logs/", "records/", "sources/"];

pub fn archive(digest: Digest) -> String {
    format!("archives/{digest}.tar.gz")
}

pub fn attestation(archive: Digest) -> String {
    format!("attestations/{archive}.json")
}

pub fn log(digest: Digest) -> String {
    format!("logs/{digest}.txt")
}

pub fn record(digest: Digest) -> String {
    format!("records/{digest}.json")
}

pub fn source(digest: Digest) -> String {
    format!("sources/{digest}.tar.gz")
}
