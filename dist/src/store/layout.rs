//! The names of a store's objects. Those named by a digest never change.

use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::{Blob, Digest};

/// Everything that a farm stages is under this folder, so that a sweep can reach nothing else.
pub const STAGING: &str = "staging-v1";
pub const INDEX: &str = "index.json";
/// The chain of key rotations.
pub const ROTATIONS: &str = "rotations.json";
/// A copy of the public key, for convenience. Clients never trust it.
pub const PUBLIC_KEY: &str = "jlkiln.pub";
/// Says where the [large objects](is_large) are, if that is not beside the others.
pub const DOWNLOADS: &str = "downloads.json";
/// Where each publisher at work says which objects it needs.
pub const PENDING: &str = "pending/";
/// Where `gc` says that it is deleting.
pub const COLLECTING: &str = "collecting/";

pub const LAYERS: &str = "layers/";
pub const LOGS: &str = "logs/";
pub const RECORDS: &str = "records/";

/// The folders that `gc` sweeps. Records go last, since they show that the rest is jlkiln's.
pub const OBJECT_FOLDERS: [&str; 6] =
    ["archives/", LAYERS, "sources/", "attestations/", "logs/", RECORDS];

/// The digest in a key of the form `FOLDER/DIGEST.ENDING`.
pub fn digest_in(key: &str) -> Option<Digest> {
    let (_, name) = key.split_once('/')?;
    name.split_once('.')?.0.parse().ok()
}

pub fn archive(digest: Digest) -> String {
    format!("archives/{digest}.tar.gz")
}

pub fn attestation(archive: Digest) -> String {
    format!("attestations/{archive}.json")
}

/// One part of a layer. Most layers have no other.
pub fn layer(part: Digest) -> String {
    format!("{LAYERS}{}", crate::archive::layer_file(part))
}

/// The key of an image's archive, and those of its layers' parts.
pub fn files_of(image: &Archive) -> impl Iterator<Item = (String, Blob)> {
    let parts = image.parts().map(|part| (layer(part.sha256), part));
    [(archive(image.blob.sha256), image.blob)].into_iter().chain(parts)
}

pub fn log(digest: Digest) -> String {
    format!("logs/{digest}.txt")
}

pub fn record(digest: Digest) -> String {
    format!("{RECORDS}{digest}.json")
}

pub fn source(digest: Digest) -> String {
    format!("sources/{digest}.tar.gz")
}

/// A key that signs the store, or once did.
pub fn public_key(fingerprint: Digest) -> String {
    format!("keys/{fingerprint}.pub")
}

pub fn is_large(key: &str) -> bool {
    ["archives/", LAYERS, "sources/"].iter().any(|folder| key.starts_with(folder))
}

/// Whether the object is there only while a publisher or `gc` is at work.
pub(super) fn is_marker(key: &str) -> bool {
    key.starts_with(PENDING) || key.starts_with(COLLECTING)
}

/// The name of a large object on a host that has no folders.
pub(crate) fn flat_name(key: &str) -> String {
    key.replacen('/', "-", 1)
}

pub fn content_type(key: &str) -> &'static str {
    match key.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("json") => "application/json",
        Some("svg") => "image/svg+xml",
        Some("gz") => "application/gzip",
        _ => "text/plain; charset=utf-8",
    }
}

/// An attestation is named by a digest too, but is signed again when the key changes.
pub fn cache_control(key: &str) -> &'static str {
    match key.split('/').next() {
        Some("archives" | "layers" | "logs" | "records" | "sources") => {
            "public, max-age=31536000, immutable"
        }
        _ => "no-cache",
    }
}
