//! The static site, derived from the index. It loads nothing from elsewhere and reads well without
//! JavaScript.

mod artifacts;
mod cell_page;
mod exports;
mod front_page;

use std::collections::BTreeSet;

use jlkiln_matrix::Status;
use jlkiln_matrix::plan::Cell;
use minijinja::value::Serde;
use minijinja::{Environment, context};
use serde::{Deserialize, Serialize};

pub use self::exports::markdown;
use crate::Result;
use crate::index::Index;
use crate::keys::PublicKey;
use crate::store::{Body, Store, layout};
use crate::table::{self, Row};

/// Says which index the pages show.
const STAMP: &str = "site.json";

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Stamp {
    sequence: u64,
    /// What every page shows. When it changes, they are all written again.
    common: String,
}

/// The mark that goes with a status, so that it never depends on colour alone.
pub fn mark(status: Status) -> &'static str {
    match status {
        Status::Pass => "✓",
        Status::Fail => "✗",
        Status::Inconclusive => "?",
        Status::Unsupported => "–",
        Status::Untested => "○",
        Status::Flaky => "~",
        Status::Revoked => "⊘",
    }
}

/// Brings the site up to `index`, or to a later index that another publisher has written meanwhile.
pub(crate) fn refresh(store: &Store, index: &Index, key: &PublicKey) -> Result<()> {
    let stamp =
        store.get(STAMP, 4096)?.and_then(|(bytes, _)| serde_json::from_slice::<Stamp>(&bytes).ok());
    let stamp = stamp.unwrap_or_default();
    let common =
        format!("{} {key} {} {}", env!("CARGO_PKG_VERSION"), index.store.id, index.store.url);
    if stamp.common == common && stamp.sequence >= index.sequence {
        return Ok(());
    }
    let mut since = if stamp.common == common { stamp.sequence } else { 0 };
    let mut newer = None;
    loop {
        let index = newer.as_ref().unwrap_or(index);
        Site::new(store, index, key).write(since)?;
        let stamp = Stamp { sequence: index.sequence, common: common.clone() };
        store.put(STAMP, Body::Bytes(&serde_json::to_vec(&stamp).expect("plain data")))?;
        // These pages may just have replaced newer ones. Whoever writes last must have the last
        // index.
        match Index::read(store, key)? {
            Some(signed) if signed.index.sequence > index.sequence => {
                since = index.sequence;
                newer = Some(signed.index);
            }
            _ => return Ok(()),
        }
    }
}

struct Site<'a> {
    store: &'a Store,
    index: &'a Index,
    key: &'a PublicKey,
    rows: Vec<Row<'a>>,
    retired: Vec<Row<'a>>,
    templates: Environment<'static>,
}

impl<'a> Site<'a> {
    fn new(store: &'a Store, index: &'a Index, key: &'a PublicKey) -> Self {
        let mut templates = Environment::new();
        for (name, text) in [
            ("page.html", include_str!("templates/page.html")),
            ("front.html", include_str!("templates/front.html")),
            ("cell.html", include_str!("templates/cell.html")),
            // The name decides how values are escaped.
            ("badge.xml", include_str!("templates/badge.svg")),
        ] {
            templates.add_template(name, text).expect("the built-in templates parse");
        }
        let (retired, rows) = table::all_rows(index).into_iter().partition(|row| row.is_retired);
        Self { store, index, key, rows, retired, templates }
    }

    /// Writes every page that has changed since the index with sequence number `since`.
    fn write(&self, since: u64) -> Result<()> {
        let revoked: BTreeSet<_> =
            self.index.revoked.iter().filter(|r| r.sequence > since).map(|r| r.archive).collect();
        let pruned = self.index.pruned > since;
        let changed = self.rows.iter().filter(|row| {
            pruned
                || row.history.iter().any(|entry| {
                    entry.verdict.sequence > since
                        || entry
                            .download()
                            .is_some_and(|download| revoked.contains(&download.archive.sha256))
                })
        });
        let mut artifacts = BTreeSet::new();
        for row in changed {
            self.write_cell_page(row)?;
            artifacts.insert(row.cell.artifact.as_str());
        }
        if since == 0 {
            self.put("site.css", include_str!("templates/site.css"))?;
            self.put("site.js", include_str!("templates/site.js"))?;
            self.put(layout::PUBLIC_KEY, &self.key.to_pem())?;
        }
        self.write_exports(&artifacts)?;
        self.write_front_pages()?;
        if pruned { self.delete_retired_pages() } else { Ok(()) }
    }

    fn delete_retired_pages(&self) -> Result<()> {
        let mut artifacts = BTreeSet::new();
        for cell in &self.index.retired {
            self.store.delete(&page_of(cell))?;
            artifacts.insert(&cell.artifact);
        }
        for row in &self.rows {
            artifacts.remove(&row.cell.artifact);
        }
        for name in artifacts {
            self.store.delete(&format!("badges/{name}.json"))?;
            self.store.delete(&format!("badges/{name}.svg"))?;
        }
        Ok(())
    }

    fn put(&self, key: &str, text: &str) -> Result<()> {
        self.store.put(key, Body::Bytes(text.as_bytes()))
    }

    fn render(&self, key: &str, template: &str, page: &impl Serialize) -> Result<()> {
        let values = context! {
            page => Serde(page),
            store => Serde(&self.index.store),
            key => self.key.to_string(),
            top => "../".repeat(key.matches('/').count()),
        };
        let html =
            self.templates.get_template(template).and_then(|template| template.render(values));
        let fault = |error| std::io::Error::other(format!("cannot render {key}: {error}"));
        self.put(key, &html.map_err(fault)?)
    }

    /// The part of a command that names this store.
    fn store_arguments(&self) -> String {
        let store = &self.index.store;
        let url = jlkiln_matrix::text::quoted(&store.url);
        format!("--store {url} --key {} --store-id {}", layout::PUBLIC_KEY, store.id)
    }
}

fn page_of(cell: &Cell) -> String {
    format!("cells/{}.html", cell.slug())
}
