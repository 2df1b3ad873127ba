//! A public GitHub repository.
//!
//! Archives, layers and sources are the assets of one release. All else is a folder on the branch that Pages
//! serves, which may hold a package's manual too.

pub mod api;
mod branch;
mod lag;
mod pages;
mod release;

use std::sync::{Arc, OnceLock};

use jlkiln_matrix::Blob;
use serde::Deserialize;

use self::api::Api;
use self::branch::Branch;
use self::release::Release;
use super::http::Http;
use super::network::Interrupt;
use super::{Body, Change, Condition, GitHubSettings, Listed, Lookup, Storage, layout};
use crate::{Error, Result};

const PAGES_BRANCH: &str = "gh-pages";
/// Markers come and go with each publication. On the other branch, each would rebuild the site.
const MARKER_BRANCH: &str = "jlkiln-work";
const DEFAULT_FOLDER: &str = "jlkiln";

pub(super) struct GitHub {
    api: Arc<Api>,
    owner: String,
    name: String,
    folder: String,
    site: Branch,
    markers: Branch,
    release: Release,
    repository: OnceLock<Repository>,
}

#[derive(Deserialize)]
struct Repository {
    html_url: String,
    private: bool,
}

impl GitHub {
    /// `address` is `OWNER/REPOSITORY`, or that and a folder.
    pub fn new(address: &str, settings: &GitHubSettings) -> Result<Self> {
        let is_plain = |part: &&str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            part.contains(|c| c != '.') && part.chars().all(is_allowed)
        };
        let parts: Vec<&str> = address.split('/').collect();
        let (owner, name, folder) = match (&parts[..], parts.iter().all(is_plain)) {
            (&[owner, name], true) => (owner, name, DEFAULT_FOLDER),
            (&[owner, name, folder], true) => (owner, name, folder),
            _ => {
                return Err(Error::Invalid(
                    "a store on GitHub is github://OWNER/REPOSITORY, \
                     or github://OWNER/REPOSITORY/FOLDER."
                        .into(),
                ));
            }
        };
        let name = name.trim_end_matches(".git");
        let api = Api::new(settings, &format!("{owner}/{name}")).map_err(Error::Invalid)?;
        let api = Arc::new(api);
        Ok(Self {
            site: Branch::new(&api, PAGES_BRANCH, folder),
            markers: Branch::new(&api, MARKER_BRANCH, folder),
            release: Release::new(&api, format!("{folder}-files")),
            api,
            owner: owner.into(),
            name: name.into(),
            folder: folder.into(),
            repository: OnceLock::new(),
        })
    }

    fn repository(&self) -> Result<&Repository> {
        if let Some(known) = self.repository.get() {
            return Ok(known);
        }
        let found = self.api.get("")?;
        Ok(self.repository.get_or_init(|| found))
    }

    /// The branch that holds `key`, or `None` if the release does.
    fn branch_of(&self, key: &str) -> Option<&Branch> {
        match key {
            _ if layout::is_large(key) => None,
            _ if layout::is_marker(key) => Some(&self.markers),
            _ => Some(&self.site),
        }
    }

    /// A new index would have another id, and every user's `fetch` would refuse it.
    fn check_not_deleted(&self) -> Result<()> {
        if self.site.has(layout::INDEX)? || !self.release.exists()? {
            return Ok(());
        }
        let Some(commit) = self.site.deleter_of(layout::INDEX)? else { return Ok(()) };
        let Self { folder, release, .. } = self;
        Err(Error::Invalid(format!(
            "the commit {commit} has deleted the store from the branch {PAGES_BRANCH}, as Documenter \
             does with `versions = nothing`. On that branch, run `git checkout {commit}~ -- {folder}`, \
             commit and push. To start a new store instead, delete the release {}.",
            release.tag
        )))
    }

    fn assets_address(&self) -> Result<String> {
        Ok(format!("{}/releases/download/{}", self.repository()?.html_url, self.release.tag))
    }
}

impl Storage for GitHub {
    fn open(&self, key: &str, offset: u64, interrupt: &Interrupt) -> Result<Lookup> {
        if let Some(branch) = self.branch_of(key) {
            // Otherwise a repository that is not there would pass for an empty store.
            self.repository()?;
            return branch.open(key);
        }
        Http::new(&self.assets_address()?)?.request(&layout::flat_name(key), offset, interrupt)
    }

    fn exists(&self, key: &str) -> Result<bool> {
        match self.branch_of(key) {
            Some(branch) => branch.has(key),
            None => self.release.has(key),
        }
    }

    fn holds(&self, key: &str, blob: Blob) -> Result<bool> {
        match self.branch_of(key) {
            Some(branch) => branch.has(key),
            None => self.release.holds(key, blob),
        }
    }

    fn put(
        &self,
        key: &str,
        body: Body<'_>,
        condition: Condition<'_>,
        interrupt: &Interrupt,
    ) -> Result<bool> {
        let Some(branch) = self.branch_of(key) else {
            if !matches!(condition, Condition::Always) {
                return Err(Error::Invalid(format!("{key} cannot be written on a condition.")));
            }
            return self.release.put(key, body, &self.site, interrupt).map(|()| true);
        };
        let content = match body {
            Body::Bytes(bytes) => bytes.into(),
            Body::File(file) => fs_err::read(file)?,
        };
        branch.commit(&[Change { key: key.into(), content: Some(content) }], condition)
    }

    fn list(&self, prefix: &str) -> Result<Vec<Listed>> {
        match self.branch_of(prefix) {
            Some(branch) => branch.list(prefix),
            None => self.release.list(prefix),
        }
    }

    fn delete(&self, key: &str) -> Result<()> {
        let Some(branch) = self.branch_of(key) else { return self.release.delete(key) };
        branch.commit(&[Change { key: key.into(), content: None }], Condition::Always).map(drop)
    }

    fn gathers(&self, key: &str) -> bool {
        !layout::is_large(key) && !layout::is_marker(key)
    }

    fn apply(&self, changes: &[Change]) -> Result<()> {
        self.site.commit(changes, Condition::Always).map(drop)
    }

    fn history_of(&self, key: &str) -> Option<&'static str> {
        key.starts_with("logs/").then_some(
            "their logs are in the history of the branch gh-pages. \
             If a log holds the secret, rewrite that history",
        )
    }

    fn public_address(&self) -> Option<String> {
        Some(format!("{}/{}", pages::address(&self.api, &self.owner, &self.name), self.folder))
    }

    fn downloads_address(&self) -> Result<Option<String>> {
        self.assets_address().map(Some)
    }

    fn check_suitable(&self) -> Result<()> {
        if self.repository()?.private {
            return Err(Error::Invalid(format!(
                "{}/{} is private. Users could not download its releases, and Pages could show its \
                 logs to anyone. Publish to S3, or to a public repository.",
                self.owner, self.name
            )));
        }
        self.release.check_mutable()?;
        self.check_not_deleted()
    }

    fn check_room(&self) -> Result<()> {
        self.release.check_room()
    }

    fn release_to_create(&self) -> Result<Option<String>> {
        Ok((!self.release.exists()?).then(|| self.release.tag.clone()))
    }

    fn deploy(&self) -> Result<()> {
        pages::rebuild(&self.api, &self.repository()?.html_url)
    }
}
