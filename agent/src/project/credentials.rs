//! Packages whose URL holds a password or a token.
//!
//! The credentials stay on the machine that has the project. It clones such a package, and a build
//! gets the files along with its sources.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jlkiln_dist::archive::{Listing, list_folder};
use jlkiln_dist::files;
use serde::Serialize;
use serde_json::json;
use toml::Value;

use super::lock::Resolved;
use crate::host::tree;
use crate::inspect::addresses::without_credentials;
use crate::julia::drivers::Exchange;
use crate::julia::pkg::{self, PkgCall};
use crate::julia::process::{JobLog, settle};
use crate::julia::toolchain;
use crate::{Context, Error, Result};

/// The URLs that have credentials, each by its form without them.
#[derive(Clone, Default)]
pub(super) struct Credentials(BTreeMap<String, String>);

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

/// A package that a manifest takes from a repository.
#[derive(Serialize)]
pub(crate) struct PinnedTree {
    name: String,
    uuid: String,
    tree: String,
    /// With its credentials.
    url: String,
    #[serde(skip)]
    is_private: bool,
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
            is_private: self.0.contains_key(url),
        })
    }
}

/// The files of the packages that only this machine can clone, each where a depot has it, under
/// `depot/`.
pub(crate) fn private_packages(context: &Context, resolved: &Resolved) -> Result<Listing> {
    let manifest = resolved.manifest.as_deref().unwrap_or_default();
    let mut listing = Listing::new();
    for package in resolved.environment.pinned_trees(manifest) {
        if package.is_private {
            let depot = context.home.depot().join("private").join(&package.tree);
            if !depot.exists() {
                clone(context, resolved, &package, &depot)?;
            }
            list_folder(&mut listing, "depot", &depot)?;
        }
    }
    Ok(listing)
}

/// Makes `depot`, with `package` in it and nothing else.
fn clone(context: &Context, resolved: &Resolved, package: &PinnedTree, depot: &Path) -> Result<()> {
    let scratch = context.home.scratch()?;
    let folder = scratch.join("clone");
    files::replace(&folder.join("Project.toml"), b"")?;
    let exchange = Exchange::new(&folder, &json!({ "trees": [package] }))?;
    let call = PkgCall {
        toolchain: &toolchain::local_twin(context, &resolved.julia)?,
        driver: "clone.jl",
        exchange: &exchange,
        project: &folder,
        scratch: &folder,
        shipped_depot: None,
    };
    let failure = settle(call.run(context, &mut JobLog::default()))?.err();
    let reason = failure.map(|failure| failure.findings[0].message.clone()).unwrap_or_default();
    let [cloned]: [PathBuf; 1] = exchange.reply()?.ok_or_else(|| {
        Error::Usage(format!(
            "{} cannot be cloned from {}. {reason} Check the credentials in its URL.",
            package.name,
            without_credentials(&package.url)
        ))
    })?;
    let partial = depot.with_extension(files::random_id());
    tree::replace(&cloned, &partial.join(pkg::place_of_package(&cloned)))?;
    // Another run may have been quicker.
    Ok(files::rename(&partial, depot).or_else(|_| files::remove_tree(&partial))?)
}
