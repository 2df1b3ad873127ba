//! Telling the site's files from those of whoever owns the store's folder or bucket.

use jlkiln_matrix::text;

use crate::index::MAX_SIZE;
use crate::signing::keys::PublicKey;
use crate::store::{Store, layout};
use crate::{Error, Refusal, Result};

/// The files at the top of a store, each with a piece of text that every release has put in it.
const TOP_FILES: [(&str, &str); 15] = [
    (layout::INDEX, "application/vnd.jlkiln.index"),
    (layout::ROTATIONS, "application/vnd.jlkiln.rotation"),
    (layout::DOWNLOADS, "/releases/download/"),
    (super::STAMP, r#","common":""#),
    ("index.html", PAGE_MARK),
    ("log.html", PAGE_MARK),
    ("site.css", "--doubt-fill:"),
    ("site.js", "read well without it. EXPIRES"),
    ("filters.js", "// The table's filters."),
    ("install.sh", "# Installs jlkiln for this user"),
    ("install.ps1", "# Installs jlkiln for this user"),
    ("install_image.jl", "# Written by jlkiln."),
    ("table.json", r#"{"format":1,"sequence":"#),
    ("table.md", "| Artifact | System | Julia |"),
    ("Artifacts.toml", "# Written by jlkiln."),
];
const PAGE_MARK: &str = r#"<link rel="icon" href="data:,">"#;
/// Format 1 had another script at first.
const FIRST_SCRIPT_MARK: &str = "// Filters and copy buttons. Every page is complete without them.";

pub(super) fn has_mark(key: &str, content: &str) -> bool {
    let has = |mark: &str| content.contains(mark);
    match TOP_FILES.iter().find(|(name, _)| *name == key) {
        _ if key.ends_with(".html") => has(PAGE_MARK) && has("jlkiln"),
        Some((_, mark)) => has(mark) || has(FIRST_SCRIPT_MARK),
        None if key.starts_with("badges/") => has(" of ") && has(r#" pass""#),
        None => has("PUBLIC KEY"),
    }
}

/// Whether `store` has a file at `key` that jlkiln did not write. `signer` signs the store.
pub(super) fn is_foreign(store: &Store, key: &str, signer: &PublicKey) -> Result<bool> {
    let content = match store.get(key, MAX_SIZE) {
        Ok(Some((bytes, _))) => text::decode(&bytes),
        Ok(None) => return Ok(false),
        Err(Error::Refused(Refusal::Malformed { .. })) => return Ok(true),
        Err(error) => return Err(error),
    };
    if key != layout::PUBLIC_KEY {
        return Ok(!has_mark(key, &content));
    }
    let Ok(found) = PublicKey::try_from(content) else { return Ok(true) };
    Ok(found != *signer && !store.exists(&layout::public_key(found.fingerprint()))?)
}

/// Fails if a new store would replace any of its owner's files.
pub(crate) fn require_room(store: &Store, signer: &PublicKey) -> Result<()> {
    let mut foreign = Vec::new();
    for key in TOP_FILES.iter().map(|(key, _)| *key).chain([layout::PUBLIC_KEY]) {
        if !store.exists(key)? {
            continue;
        } else if is_foreign(store, key, signer)? {
            foreign.push(key);
        } else if key == layout::INDEX {
            return Ok(());
        }
    }
    if foreign.is_empty() {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{store} has files that jlkiln did not write, and a store there would replace them: {}. \
         Name a folder of its own, such as {store}/jlkiln, or move them away.",
        foreign.join(", ")
    )))
}
