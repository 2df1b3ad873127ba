//! The release whose assets are a store's large objects.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use aws_sdk_s3::primitives::ByteStream;
use jiff::Timestamp;
use jlkiln_matrix::{Blob, text};
use octocrab::OctoBody;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, Method};
use super::branch::Branch;
use super::lag;
use crate::store::network::{self, Interrupt};
use crate::store::{Body, Listed, layout};
use crate::{Error, Refusal, Result, files};

/// GitHub's limits. An asset must be smaller than this.
const ASSET_SIZE_LIMIT: u64 = 2 << 30;
const MAX_ASSETS: usize = 1000;
const PAGE_SIZE: usize = 100;

const DESCRIPTION: &str = "jlkiln keeps this project's Julia images here. \
    Get one through the table on the project's site, or with `jlkiln fetch`. \
    Deleting this release breaks every download.";

pub(super) struct Release {
    api: Arc<Api>,
    pub tag: String,
    /// The id of each asset that was listed. `gc` deletes many, and a list takes up to ten calls.
    listed: Mutex<HashMap<String, u64>>,
    /// GitHub's reply when this process made the release, which a read may not find yet.
    created: OnceLock<Details>,
}

#[derive(Clone, Deserialize)]
struct Details {
    id: u64,
    /// A template, which ends in `{?name,label}`.
    upload_url: String,
    #[serde(default)]
    immutable: bool,
}

#[derive(Deserialize)]
struct Asset {
    id: u64,
    name: String,
    size: u64,
    state: String,
    digest: Option<String>,
    updated_at: Timestamp,
}

impl Asset {
    /// An upload that broke off leaves an asset with no content.
    fn is_whole(&self) -> bool {
        self.state == "uploaded"
    }

    fn is(&self, blob: Blob) -> bool {
        let is_same = |digest: &String| blob.sha256.is_named_by(digest);
        self.is_whole() && self.size == blob.size && self.digest.as_ref().is_none_or(is_same)
    }
}

impl Release {
    pub fn new(api: &Arc<Api>, tag: String) -> Self {
        Self { api: Arc::clone(api), tag, listed: Mutex::default(), created: OnceLock::new() }
    }

    pub fn check_mutable(&self) -> Result<()> {
        if self.details()?.is_some_and(|details| details.immutable) {
            return Err(Error::Invalid(format!(
                "the release {} is immutable, so no image can be added or withdrawn. Turn off \
                 release immutability in the repository's settings and name another folder, as in \
                 github://OWNER/REPOSITORY/images. Or publish to S3.",
                self.tag
            )));
        }
        Ok(())
    }

    pub fn exists(&self) -> Result<bool> {
        Ok(self.details()?.is_some())
    }

    /// Any new image has an archive, its sources and a trace.
    pub fn check_room(&self) -> Result<()> {
        if self.assets()?.len() + 3 > MAX_ASSETS { Err(self.full()) } else { Ok(()) }
    }

    pub fn has(&self, key: &str) -> Result<bool> {
        let name = layout::flat_name(key);
        Ok(self.assets()?.iter().any(|asset| asset.name == name && asset.is_whole()))
    }

    pub fn holds(&self, key: &str, blob: Blob) -> Result<bool> {
        let name = layout::flat_name(key);
        Ok(self.assets()?.iter().any(|asset| asset.name == name && asset.is(blob)))
    }

    pub fn list(&self, prefix: &str) -> Result<Vec<Listed>> {
        let assets = self.assets()?;
        let ids = assets.iter().map(|asset| (asset.name.clone(), asset.id));
        *self.listed.lock().expect("no thread panics with it") = ids.collect();
        let listed = assets.into_iter().map(|asset| Listed {
            key: asset.name.replacen('-', "/", 1),
            size: asset.size,
            modified: asset.updated_at,
        });
        Ok(listed.filter(|object| object.key.starts_with(prefix)).collect())
    }

    pub fn delete(&self, key: &str) -> Result<()> {
        let name = layout::flat_name(key);
        let listed = self.listed.lock().expect("no thread panics with it").remove(&name);
        if let Some(id) = listed
            && self.remove(id)?
        {
            return Ok(());
        }
        let asset = self.assets()?.into_iter().find(|asset| asset.name == name);
        asset.map_or(Ok(()), |asset| self.remove(asset.id).map(drop))
    }

    /// A new release is tagged on `site`, where it is in the way of none of the project's own tags.
    pub fn put(&self, key: &str, body: Body<'_>, site: &Branch, stop: &Interrupt) -> Result<()> {
        let blob = measure(key, body)?;
        let name = layout::flat_name(key);
        let details = self.create(site)?;
        let address = details.upload_url.split('{').next().unwrap_or_default();
        let url = format!("{address}?name={name}");
        let attempt = || -> Result<_> {
            let assets = self.assets()?;
            match assets.iter().find(|asset| asset.name == name) {
                Some(asset) if asset.is(blob) => return Ok(Ok(())),
                Some(asset) => _ = self.remove(asset.id)?,
                None if assets.len() >= MAX_ASSETS => return Err(self.full()),
                None => {}
            }
            stop.block_on(self.api.upload(&url, stream(body)?, blob.size))
        };
        // Only the upload's own error is worth another try.
        let uploaded = self.api.with_retries(|| match attempt() {
            Ok(upload) => upload.map(Ok),
            Err(error) => Ok(Err(error)),
        });
        match uploaded {
            // Another publisher has sent the same object, or is sending it.
            Err(error) if error.is_conflict() && self.has(key)? => Ok(()),
            Err(error) if error.is_conflict() => Err(Error::Unavailable(error.reason)),
            other => other?,
        }
    }

    fn full(&self) -> Error {
        Error::Invalid(format!(
            "the release {} has no room, since GitHub allows it {MAX_ASSETS} files. \
             Free some with `jlkiln gc --keep 3`, and run this again.",
            self.tag
        ))
    }

    /// Says whether it was still there.
    fn remove(&self, id: u64) -> Result<bool> {
        match self.api.send(Method::DELETE, &format!("/releases/assets/{id}"), &Value::Null) {
            Ok(_) => Ok(true),
            Err(error) if error.status == Some(http::StatusCode::NOT_FOUND) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn details(&self) -> Result<Option<Details>> {
        let found = self.api.find(&format!("/releases/tags/{}", self.tag))?;
        Ok(found.or_else(|| self.created.get().cloned()))
    }

    fn create(&self, site: &Branch) -> Result<Details> {
        let details = match self.details()? {
            Some(details) => details,
            None => self.send_new(site)?,
        };
        self.check_mutable()?;
        Ok(details)
    }

    fn send_new(&self, site: &Branch) -> Result<Details> {
        let release = json!({
            "tag_name": self.tag,
            "target_commitish": site.ensure_exists()?,
            "name": "Julia images",
            "body": DESCRIPTION,
            "prerelease": true,
            "make_latest": "false",
        });
        match self.api.send(Method::POST, "/releases", &release) {
            Ok(reply) => {
                let details = serde_json::from_value(reply).map_err(std::io::Error::other)?;
                Ok(self.created.get_or_init(|| details).clone())
            }
            // Another publisher was quicker.
            Err(error) if error.is_conflict() => {
                lag::wait_for(|| self.details())?.ok_or(error.into())
            }
            Err(error) => Err(error.into()),
        }
    }

    fn assets(&self) -> Result<Vec<Asset>> {
        let Some(Details { id, .. }) = self.details()? else { return Ok(Vec::new()) };
        let mut assets = Vec::new();
        for page in 1.. {
            let path = format!("/releases/{id}/assets?per_page={PAGE_SIZE}&page={page}");
            assets.extend(self.api.get::<Vec<Asset>>(&path)?);
            if assets.len() < page * PAGE_SIZE {
                break;
            }
        }
        Ok(assets)
    }
}

/// Refuses what is too large before it reads any of it.
fn measure(key: &str, body: Body<'_>) -> Result<Blob> {
    let file = match body {
        Body::Bytes(bytes) => return Ok(Blob::of(bytes)),
        Body::File(file) => file,
    };
    let size = fs_err::metadata(file)?.len();
    if size >= ASSET_SIZE_LIMIT {
        return Err(Error::Refused(Refusal::TooLarge(format!(
            "{key} has {}, and GitHub takes only files of under 2 GiB. \
             Only layers are cut into parts, so keep large data in an artifact, \
             and leave `layers` on. Or publish to S3.",
            text::size(size)
        ))));
    }
    Ok(files::hash_file(file)?)
}

/// A file is read as it is sent, since it may not fit in memory.
fn stream(body: Body<'_>) -> Result<OctoBody> {
    Ok(match body {
        Body::Bytes(bytes) => bytes.to_vec().into(),
        Body::File(file) => {
            let stream = network::block_on(ByteStream::from_path(file));
            OctoBody::new(stream.map_err(std::io::Error::other)?.into_inner())
        }
    })
}
