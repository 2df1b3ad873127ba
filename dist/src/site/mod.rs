//! The static site, derived from the index. It loads nothing from elsewhere and reads well without
//! JavaScript.

mod artifacts;
mod cell_page;
mod differences;
mod download;
mod exports;
mod figures;
mod front_page;
mod nearest;
mod ownership;
mod versions;
mod words;

use std::collections::BTreeSet;

use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::{Digest, Status};
use minijinja::value::Serde;
use minijinja::{Environment, context};
use serde::{Deserialize, Serialize};

pub use self::exports::markdown;
use self::figures::Histories;
use self::nearest::Nearest;
pub(crate) use self::ownership::require_room;
use crate::Result;
use crate::index::table::{self, Row, TableEntry};
use crate::index::{self, Index};
use crate::signing::keys::PublicKey;
use crate::store::{Body, Changes, Store, is_unprotected, layout};

const TEMPLATES: [(&str, &str); 7] = [
    ("page.html", include_str!("templates/page.html")),
    ("parts.html", include_str!("templates/parts.html")),
    ("commands.html", include_str!("templates/commands.html")),
    ("front.html", include_str!("templates/front.html")),
    ("cell.html", include_str!("templates/cell.html")),
    ("log.html", include_str!("templates/log.html")),
    // The name decides how values are escaped.
    ("badge.xml", include_str!("templates/badge.svg")),
];

/// The files that are the same in every store.
const FIXED_FILES: [(&str, &str); 5] = [
    ("site.css", include_str!("templates/site.css")),
    ("filters.js", include_str!("templates/filters.js")),
    ("install.sh", include_str!("../../../action/get.sh")),
    ("install.ps1", include_str!("../../../action/get.ps1")),
    ("install_image.jl", include_str!("templates/install_image.jl")),
];

/// Says which index the pages show.
pub(crate) const STAMP: &str = "site.json";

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
pub(crate) fn refresh(
    store: &Store,
    index: &Index,
    key: &PublicKey,
    warn: &dyn Fn(&str),
) -> Result<()> {
    let stamp = store
        .get(STAMP, index::MAX_SIZE)?
        .and_then(|(bytes, _)| serde_json::from_slice::<Stamp>(&bytes).ok());
    let stamp = stamp.unwrap_or_default();
    let design = Digest::of_json(&(env!("CARGO_PKG_VERSION"), TEMPLATES, FIXED_FILES)).short();
    let common = format!("{design} {key} {} {}", index.store.id, index.store.url);
    if stamp.common == common && stamp.sequence >= index.sequence {
        return Ok(());
    }
    let mut since = if stamp.common == common { stamp.sequence } else { 0 };
    let mut newer = None;
    loop {
        let index = newer.as_ref().unwrap_or(index);
        let all_rows = table::all_rows(index);
        let site = Site::new(store, index, key, &all_rows, stamp.sequence, warn)?;
        site.write(since)?;
        let stamp = Stamp { sequence: index.sequence, common: common.clone() };
        site.put(STAMP, &serde_json::to_string(&stamp).expect("plain data"))?;
        site.changes.finish()?;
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
    changes: Changes<'a>,
    index: &'a Index,
    key: &'a PublicKey,
    rows: Vec<&'a Row<'a>>,
    retired: Vec<&'a Row<'a>>,
    histories: Histories<'a>,
    nearest: Nearest<'a>,
    /// Where the archives are, if they are not beside the pages.
    downloads: Option<String>,
    templates: Environment<'static>,
    /// The cells' pages that an earlier publication has written.
    own_pages: BTreeSet<String>,
    warn: &'a dyn Fn(&str),
}

impl<'a> Site<'a> {
    /// `shown` is the sequence number of the index that the pages show now.
    fn new(
        store: &'a Store,
        index: &'a Index,
        key: &'a PublicKey,
        all_rows: &'a [Row<'a>],
        shown: u64,
        warn: &'a dyn Fn(&str),
    ) -> Result<Self> {
        let mut templates = Environment::new();
        for (name, text) in TEMPLATES {
            templates.add_template(name, text).expect("the built-in templates parse");
        }
        let (retired, rows) = all_rows.iter().partition(|row| row.is_retired);
        let was_shown = |row: &&Row<'_>| row.history[0].verdict.sequence <= shown;
        Ok(Self {
            own_pages: all_rows.iter().filter(was_shown).map(|row| page_of(row.cell)).collect(),
            warn,
            store,
            changes: Changes::new(store),
            index,
            key,
            rows,
            retired,
            histories: Histories::new(index),
            nearest: Nearest::new(all_rows),
            downloads: store.downloads_address()?,
            templates,
        })
    }

    /// Writes every page that has changed since the index with sequence number `since`.
    fn write(&self, since: u64) -> Result<()> {
        let revoked: BTreeSet<_> =
            self.index.revoked.iter().filter(|r| r.sequence > since).map(|r| r.archive).collect();
        let pruned = self.index.pruned > since;
        let is_news = |entry: &TableEntry<'_>| {
            let archive = entry.download().map(|download| download.archive.sha256);
            entry.verdict.sequence > since || archive.is_some_and(|it| revoked.contains(&it))
        };
        let has_changed = |row: &Row<'_>| pruned || row.history.iter().any(is_news);
        let changed = self.rows.iter().filter(|row| has_changed(row));
        let artifacts: BTreeSet<&str> = changed.map(|row| row.cell.artifact.as_str()).collect();
        for row in &self.rows {
            // A page with no image of its own names that of another cell.
            let borrows = row.last_good.is_none() && artifacts.contains(row.cell.artifact.as_str());
            if borrows || has_changed(row) {
                self.write_cell_page(row)?;
            }
        }
        if since == 0 {
            self.write_common_files()?;
        }
        // A cell's page is not written again when the index is renewed, so the date is in here.
        let script = include_str!("templates/site.js");
        self.put(
            "site.js",
            &format!("const EXPIRES = new Date(\"{}\");\n{script}", self.index.expires),
        )?;
        self.write_exports(&artifacts)?;
        self.write_front_pages()?;
        if pruned { self.delete_retired_pages() } else { Ok(()) }
    }

    fn write_common_files(&self) -> Result<()> {
        for (key, text) in FIXED_FILES {
            self.put(key, text)?;
        }
        self.render("log.html", "log.html", &())?;
        self.put(&layout::public_key(self.key.fingerprint()), &self.key.to_pem())?;
        self.put(layout::PUBLIC_KEY, &self.key.to_pem())
    }

    fn delete_retired_pages(&self) -> Result<()> {
        let mut artifacts = BTreeSet::new();
        for cell in &self.index.retired {
            self.delete(&page_of(cell))?;
            artifacts.insert(&cell.artifact);
        }
        for row in &self.rows {
            artifacts.remove(&row.cell.artifact);
        }
        for name in artifacts {
            self.delete(&format!("badges/{name}.json"))?;
            self.delete(&format!("badges/{name}.svg"))?;
        }
        Ok(())
    }

    fn put(&self, key: &str, text: &str) -> Result<()> {
        debug_assert!(ownership::has_mark(key, text), "{key} would pass for its owner's");
        if self.is_foreign(key)? {
            (self.warn)(&format!(
                "{key} in {} is left as it is, since jlkiln did not write it. \
                 Move it away, and run `jlkiln renew`.",
                self.store
            ));
            return Ok(());
        }
        self.changes.put(key, Body::Bytes(text.as_bytes()))
    }

    fn delete(&self, key: &str) -> Result<()> {
        if self.is_foreign(key)? { Ok(()) } else { self.changes.delete(key) }
    }

    fn is_foreign(&self, key: &str) -> Result<bool> {
        Ok(!self.own_pages.contains(key)
            && self.store.exists(key)?
            && ownership::is_foreign(self.store, key, self.key)?)
    }

    fn render(&self, key: &str, template: &str, page: &impl Serialize) -> Result<()> {
        let values = context! {
            page => Serde(page),
            store => Serde(&self.index.store),
            address => self.web_address(),
            is_unprotected => self.is_unprotected(),
            fingerprint => self.key.fingerprint().to_string(),
            top => "../".repeat(key.matches('/').count()),
        };
        let html =
            self.templates.get_template(template).and_then(|template| template.render(values));
        let fault = |error| std::io::Error::other(format!("cannot render {key}: {error}"));
        self.put(key, &html.map_err(fault)?)
    }

    /// The store's address, fit to stand between single quotes in any shell. With `None`, as for a
    /// folder, a page puts in its own.
    fn web_address(&self) -> Option<String> {
        let url = url::Url::parse(&self.index.store.url).ok()?;
        let address = url.as_str().trim_end_matches('/').replace('\'', "%27");
        ["http", "https"].contains(&url.scheme()).then_some(address)
    }

    /// Whether anyone on the way could change what users read at the store's address.
    fn is_unprotected(&self) -> bool {
        is_unprotected(&self.index.store.url)
    }

    /// Where the large object `key` is, if it is not beside the pages.
    fn remote_address(&self, key: &str) -> Option<String> {
        Some(format!("{}/{}", self.downloads.as_ref()?, layout::flat_name(key)))
    }
}

fn page_of(cell: &Cell) -> String {
    format!("cells/{}.html", cell.slug())
}
