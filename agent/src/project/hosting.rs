//! What else lives in the project's repository, and would clash with a store there.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use jlkiln_dist::Error as StoreError;
use jlkiln_dist::files::read_text;
use jlkiln_dist::store::Store;
use jlkiln_runner::{Context, Error, Result};
use regex::Regex;

use super::Project;

const MAX_FILE_SIZE: u64 = 4 << 20;

impl Project {
    /// Fails if `store` is known to refuse a publication. A store that cannot be asked stops nothing.
    pub(crate) fn check_store(&self, context: &Context, store: &Store) -> Result<()> {
        let checked = store.check_ready().and_then(|()| store.release_to_create());
        let release = match checked {
            Err(refusal @ StoreError::Invalid(_)) => return Err(refusal.into()),
            other => other.unwrap_or_default(),
        };
        if let Some(fault) = release.and_then(|tag| self.zenodo_clash(&tag)) {
            return Err(Error::Usage(fault));
        }
        if let Some(fault) = self.documenter_clash().filter(|_| store.is_always_public()) {
            context.warn(fault);
        }
        Ok(())
    }

    /// Zenodo archives every new release, and a DOI cannot be taken back. `tag` names the store's.
    pub fn zenodo_clash(&self, tag: &str) -> Option<String> {
        let sign = ["README.md", "CITATION.cff", "CITATION.bib", ".zenodo.json"]
            .into_iter()
            .find(|name| self.text_at_top(name).is_some_and(|text| shows_zenodo(name, &text)))?;
        Some(format!(
            "{sign} suggests that Zenodo archives this repository. It would take the release {tag}, \
             which holds the images, for the package's newest. Switch the repository off on Zenodo, \
             run `gh release create {tag} --prerelease --notes 'Julia images'`, and switch it on again."
        ))
    }

    pub fn documenter_clash(&self) -> Option<String> {
        replaces_whole_branch(&self.text_at_top("docs/make.jl")?).then(|| {
            "docs/make.jl has `versions = nothing`, so Documenter would delete the store from \
             gh-pages whenever it deploys. Give `deploydocs` a `dirname`, or take out `versions`."
                .into()
        })
    }

    fn text_at_top(&self, name: &str) -> Option<String> {
        let top = self.git(&["rev-parse", "--show-toplevel"]).map(PathBuf::from);
        let read = |folder: &Path| read_text(&folder.join(name), MAX_FILE_SIZE).ok();
        read(&self.folder.path).or_else(|| read(&top?))
    }
}

/// A README may only cite another's work, so there it takes a badge.
fn shows_zenodo(file: &str, text: &str) -> bool {
    file == ".zenodo.json"
        || text.contains(if file == "README.md" { "zenodo.org/badge" } else { "zenodo" })
}

fn replaces_whole_branch(script: &str) -> bool {
    static SETTING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^[^#\n]*\bversions\s*=\s*nothing").expect("it is valid"));
    static FOLDER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^[^#\n]*\bdirname\s*=").expect("it is valid"));
    SETTING.is_match(script) && !FOLDER.is_match(script)
}

#[cfg(test)]
#[test]
fn only_a_manual_without_versions_or_a_folder_replaces_the_branch() {
    assert!(replaces_whole_branch("deploydocs(;\n    repo = \"x\",\n    versions=nothing,\n)"));
    assert!(!replaces_whole_branch("deploydocs(versions = nothing, dirname = \"docs\")"));
    assert!(!replaces_whole_branch("deploydocs(repo = \"x\") # versions = nothing"));
}
