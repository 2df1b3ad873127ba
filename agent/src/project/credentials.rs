//! Packages whose URL holds a password or a token, which stays on the machine that has the project.

use std::collections::BTreeMap;

use jlkiln_image::protocol::pkg::PinnedTree;
use jlkiln_matrix::text::urls::without_credentials;
use toml::Value;

/// The URLs that have credentials, each by its form without them.
#[derive(Clone, Default)]
pub(super) struct Credentials(BTreeMap<String, String>);

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

impl Credentials {
    /// Keeps the credentials of `url`, and returns it without them. The first for a URL win.
    pub fn take_from(&mut self, url: &str) -> String {
        let public = without_credentials(url);
        if public != url {
            self.0.entry(public.clone()).or_insert_with(|| url.into());
        }
        public
    }

    pub fn restore<'a>(&'a self, url: &'a str) -> &'a str {
        self.0.get(url).map_or(url, String::as_str)
    }

    /// `None` unless the manifest's `entry` names a repository.
    pub fn tree(&self, name: &str, entry: &Value) -> Option<PinnedTree> {
        let field = |key: &str| entry.get(key)?.as_str();
        let url = field("repo-url")?;
        Some(PinnedTree {
            name: name.into(),
            uuid: field("uuid")?.into(),
            tree: field("git-tree-sha1")?.into(),
            url: self.restore(url).into(),
        })
    }
}
