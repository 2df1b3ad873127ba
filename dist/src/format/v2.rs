//! Format 2 of a store's index, and of an install's receipt.
//!
//! Each type here is the stored form of a live one, which does not compile unless all of its fields
//! are accounted for. Once this format is released, any change here needs a new number.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;

use jiff::Timestamp;
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_matrix::plan::{Cell, Target};
use jlkiln_matrix::record::job::JobId;
use jlkiln_matrix::record::{Bundle, Isolation, Startup};
use jlkiln_matrix::series::JuliaRequest;
use jlkiln_matrix::version::{Glibc, Toolkit, Version};
use jlkiln_matrix::{Blob, Digest, Status};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::client::install;
use crate::index::{self, choose, pin};
use crate::signing::keys::PublicKey;

/// Has each live type read and written as the type of the same name in this file.
macro_rules! stored {
    ($($module:ident::$name:ident),+ $(,)?) => {$(
        impl Serialize for $module::$name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $name::serialize(self, serializer)
            }
        }

        impl<'de> Deserialize<'de> for $module::$name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $name::deserialize(deserializer)
            }
        }
    )+};
}

stored![
    index::Index,
    index::Identity,
    index::PublishedOrder,
    index::BuildEntry,
    index::BuildDetails,
    index::Download,
    index::SecondBuild,
    index::Verdict,
    index::CheckEntry,
    index::Revocation,
    index::Scope,
    install::Receipt,
    install::VerifiedJulia,
    choose::ImageRequest,
    pin::Pin,
];

#[derive(Serialize, Deserialize)]
#[serde(remote = "index::Index")]
struct Index {
    format: u32,
    store: index::Identity,
    sequence: u64,
    signed: Timestamp,
    expires: Timestamp,
    builds: Vec<index::BuildEntry>,
    verdicts: Vec<index::Verdict>,
    revoked: Vec<index::Revocation>,
    pruned: u64,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    retired: BTreeSet<Cell>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    owners: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    newest_orders: BTreeMap<String, index::PublishedOrder>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "index::Identity")]
struct Identity {
    id: String,
    name: String,
    url: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "index::PublishedOrder")]
struct PublishedOrder {
    written: Timestamp,
    sequence: u64,
    is_local: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "index::BuildEntry")]
struct BuildEntry {
    record: Digest,
    job: JobId,
    target: Target,
    kind: Kind,
    julia: Version,
    log: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    download: Option<index::Download>,
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<index::BuildDetails>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "index::BuildDetails")]
struct BuildDetails {
    version: Option<Version>,
    commit: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    trees: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    is_release: Option<bool>,
    seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    startup: Option<Startup>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "index::Download")]
struct Download {
    archive: Blob,
    tree_sha1: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    layers: Vec<Vec<Blob>>,
    source: Blob,
    #[serde(default, skip_serializing_if = "Not::not")]
    source_withheld: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<Blob>,
    glibc: Option<Glibc>,
    cpu: String,
    #[serde(default, skip_serializing_if = "Not::not")]
    reproducible: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    second_build: Option<index::SecondBuild>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "index::SecondBuild")]
struct SecondBuild {
    record: Digest,
    log: Digest,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "index::Verdict")]
struct Verdict {
    cell: Cell,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    build: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    check: Option<index::CheckEntry>,
    sequence: u64,
    time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    ordered: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "index::CheckEntry")]
struct CheckEntry {
    record: Digest,
    job: JobId,
    log: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    isolation: Option<Isolation>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "index::Revocation")]
struct Revocation {
    archive: Digest,
    reason: String,
    sequence: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Timestamp>,
    #[serde(default)]
    scope: index::Scope,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "index::Scope", rename_all = "lowercase")]
enum Scope {
    Image,
    Present,
    Leak,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "install::Receipt")]
struct Receipt {
    format: u32,
    store: String,
    cell: Cell,
    record: Digest,
    archive: Digest,
    bundle: Bundle,
    julia: Option<install::VerifiedJulia>,
    packages: Vec<Package>,
    code: BTreeMap<String, BTreeMap<String, Digest>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    keys: Vec<PublicKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    revoked: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<Version>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    trees: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    is_release: Option<bool>,
    #[serde(default)]
    request: choose::ImageRequest,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "install::VerifiedJulia")]
struct VerifiedJulia {
    prefix: std::path::PathBuf,
    stamp: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "choose::ImageRequest")]
struct ImageRequest {
    name: String,
    pin: Option<pin::Pin>,
    julia: Option<JuliaRequest>,
    cuda: Option<Toolkit>,
    #[serde(default)]
    earlier: bool,
    #[serde(default)]
    flaky: bool,
    #[serde(default)]
    untested: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "pin::Pin", rename_all = "lowercase")]
enum Pin {
    Version(Version),
    Digest(String),
}
