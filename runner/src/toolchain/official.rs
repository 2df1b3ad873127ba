//! Julia's own downloads, checked against the SHA-256 in `versions.json`.

use std::collections::BTreeMap;
use std::path::Path;

use fs_err as fs;
use jlkiln_dist::{archive, files};
use jlkiln_matrix::Blob;
use jlkiln_matrix::system::os::Platform;
use serde::Deserialize;

use super::{Download, Offer};
use crate::host::tree;
use crate::{Context, Error, Event, Result};

const SERVER: &str = "https://julialang-s3.julialang.org";
const MAX_UNPACKED: u64 = 8 << 30;

/// juliaup's variable for a mirror serves here too.
fn server() -> String {
    let mirror = std::env::var("JULIAUP_SERVER").ok().filter(|mirror| !mirror.is_empty());
    mirror.as_deref().unwrap_or(SERVER).trim_end_matches('/').into()
}

pub(super) fn offers(context: &Context, platform: Platform) -> Result<Vec<Offer>> {
    #[derive(Deserialize)]
    struct Release {
        files: Vec<File>,
    }
    #[derive(Deserialize)]
    struct File {
        url: String,
        triplet: String,
        extension: String,
        size: u64,
        sha256: String,
    }
    let server = server();
    let unusable =
        |reason: String| Error::Infrastructure(format!("{server}/bin/versions.json {reason}"));
    let (bytes, _) = context
        .open_store(&server)?
        .get("bin/versions.json", 64 << 20)?
        .ok_or_else(|| unusable("was not found".into()))?;
    let releases: BTreeMap<String, Release> = serde_json::from_slice(&bytes)
        .map_err(|error| unusable(format!("cannot be read: {error}")))?;
    let triplet = platform.triplet();
    let offer = |(version, release): (String, Release)| {
        let file = release
            .files
            .into_iter()
            .find(|file| file.triplet == triplet && file.extension == "tar.gz")?;
        let url = file.url.replacen(SERVER, &server, 1);
        Some(Offer {
            version: version.parse().ok()?,
            sha256: file.sha256.parse().ok()?,
            download: Download::Archive { url, size: file.size },
        })
    };
    Ok(releases.into_iter().filter_map(offer).collect())
}

pub(super) fn install(context: &Context, url: &str, expected: Blob, prefix: &Path) -> Result<()> {
    let (folder, name) = url.rsplit_once('/').unwrap_or_default();
    let file = prefix.with_added_extension("tar.gz");
    let progress = |done| context.emit(Event::Transfer { done, total: expected.size });
    context.open_store(folder)?.download(name, expected, &file, &progress).map_err(|error| {
        match error {
            jlkiln_dist::Error::Refused(_) => Error::Unavailable(format!(
                "{url} is missing, or does not have the SHA-256 checksum in versions.json. \
             Nothing was installed. Try again later."
            )),
            other => other.into(),
        }
    })?;
    let unpacked = prefix.with_added_extension("part");
    files::remove_tree(&unpacked)?;
    archive::unpack(fs::File::open(&file)?, &unpacked, MAX_UNPACKED)?;
    // The archive has one folder, which is named after the version.
    let top = tree::entries(&unpacked).next().unwrap_or_else(|| unpacked.clone());
    files::rename(&top, prefix)?;
    files::remove_tree(&unpacked)?;
    Ok(fs::remove_file(file)?)
}
