//! The table: for each artifact, a line for each Julia, toolkit and driver, and a column for each
//! system.

use std::collections::{BTreeMap, BTreeSet};

use jlkiln_matrix::text;
use serde_json::{Value, json};

use super::{Site, mark, page_of};
use crate::Result;
use crate::table::Row;

/// Keeps a page well under a megabyte.
const CELLS_PER_PAGE: usize = 1500;

fn page_name(number: usize) -> String {
    if number == 1 { "index.html".into() } else { format!("index-{number}.html") }
}

/// The distinct values of one axis, in its own order.
fn choices<T: Ord + ToString>(values: impl Iterator<Item = T>) -> Vec<String> {
    values.collect::<BTreeSet<_>>().iter().map(T::to_string).collect()
}

impl Site<'_> {
    pub(super) fn write_front_pages(&self) -> Result<()> {
        let mut rows: Vec<&Row<'_>> = self.rows.iter().collect();
        rows.sort_by_key(|row| {
            (
                &row.cell.artifact,
                std::cmp::Reverse((&row.cell.julia, row.cell.cuda, &row.cell.driver)),
            )
        });
        let count = rows.len().div_ceil(CELLS_PER_PAGE).max(1);
        for number in 1..=count {
            let rows =
                &rows[(number - 1) * CELLS_PER_PAGE..rows.len().min(number * CELLS_PER_PAGE)];
            let page = json!({
                "artifacts": rows.chunk_by(|a, b| a.cell.artifact == b.cell.artifact).map(artifact).collect::<Vec<_>>(),
                "filters": filters(rows),
                "pages": (1..=count).map(page_name).collect::<Vec<_>>(),
                "number": number,
                "arguments": self.store_arguments(),
                "signed": self.index.signed.strftime("%Y-%m-%d %H:%M UTC").to_string(),
                "expires": self.index.expires.strftime("%Y-%m-%d").to_string(),
            });
            self.render(&page_name(number), "front.html", &page)?;
        }
        Ok(())
    }
}

fn filters(rows: &[&Row<'_>]) -> Vec<Value> {
    let cells = || rows.iter().map(|row| row.cell);
    let axes = [
        ("os", "System", choices(cells().map(|cell| &cell.os))),
        ("julia", "Julia", choices(cells().map(|cell| &cell.julia))),
        ("cuda", "CUDA", choices(cells().filter_map(|cell| cell.cuda))),
        ("driver", "Driver", choices(cells().filter_map(|cell| cell.driver.as_ref()))),
        ("status", "Status", choices(rows.iter().map(|row| row.current.status))),
    ];
    let filter =
        |(name, label, choices)| json!({ "name": name, "label": label, "choices": choices });
    axes.into_iter().map(filter).collect()
}

fn artifact(rows: &[&Row<'_>]) -> Value {
    let systems: BTreeSet<_> = rows.iter().map(|row| &row.cell.os).collect();
    let lines = rows.chunk_by(|a, b| {
        (&a.cell.julia, a.cell.cuda, &a.cell.driver) == (&b.cell.julia, b.cell.cuda, &b.cell.driver)
    });
    let lines = lines.map(|line| {
        let by_system: BTreeMap<_, _> = line.iter().map(|row| (&row.cell.os, row)).collect();
        let square = |row: &&&Row<'_>| {
            let status = row.current.status;
            let note = row.current.note.map(|note| text::clip(note, 80));
            json!({ "status": status, "mark": mark(status), "page": page_of(row.cell), "note": note })
        };
        let cell = line[0].cell;
        let built = line.iter().filter_map(|row| row.current.build).map(|build| &build.julia);
        let versions = choices(built);
        json!({
            "julia": cell.julia,
            "version": if versions.len() == 1 { versions[0].clone() } else { cell.julia.to_string() },
            "cuda": cell.cuda,
            "driver": cell.driver,
            "squares": systems.iter().map(|os| by_system.get(os).map(square)).collect::<Vec<_>>(),
        })
    });
    json!({
        "name": rows[0].cell.artifact,
        "kind": rows.iter().find_map(|row| row.current.build).map(|build| build.kind),
        "gpu": rows.iter().any(|row| row.cell.needs_gpu()),
        "lines": lines.collect::<Vec<_>>(),
        "systems": systems,
    })
}
