//! The table for programs and READMEs: JSON, Markdown and badges.

use std::collections::BTreeSet;
use std::fmt::Write;

use jlkiln_matrix::Status;
use serde_json::json;

use super::{Site, mark};
use crate::Result;
use crate::index::table::{CellSummary, Row};

const FORMAT: u32 = 1;

impl Site<'_> {
    pub(super) fn write_exports(&self, changed_artifacts: &BTreeSet<&str>) -> Result<()> {
        #[derive(serde::Serialize)]
        struct Table<'a> {
            format: u32,
            sequence: u64,
            cells: &'a [CellSummary<'a>],
        }
        let cells: Vec<CellSummary<'_>> = self.rows.iter().map(|row| row.summary()).collect();
        let table = Table { format: FORMAT, sequence: self.index.sequence, cells: &cells };
        self.put("table.json", &serde_json::to_string(&table).expect("plain data"))?;
        self.put("table.md", &markdown(&cells))?;
        self.put("Artifacts.toml", &super::artifacts::render(self))?;
        for rows in self.rows.chunk_by(|a, b| a.cell.artifact == b.cell.artifact) {
            if changed_artifacts.contains(rows[0].cell.artifact.as_str()) {
                self.write_badge(rows)?;
            }
        }
        Ok(())
    }

    fn write_badge(&self, rows: &[&Row<'_>]) -> Result<()> {
        let name = &rows[0].cell.artifact;
        let statuses = || {
            rows.iter()
                .map(|row| row.current.status)
                .filter(|status| *status != Status::Unsupported)
        };
        let passed = statuses().filter(|status| *status == Status::Pass).count();
        let total = statuses().count();
        let message = format!("{passed} of {total} pass");
        let colour = match statuses().any(Status::is_negative) {
            true => "b3261e",
            false if passed == total && total > 0 => "1a7f37",
            false => "6b6b6b",
        };
        let endpoint =
            json!({ "schemaVersion": 1, "label": name, "message": message, "color": colour });
        self.put(&format!("badges/{name}.json"), &endpoint.to_string())?;
        self.render(&format!("badges/{name}.svg"), "badge.xml", &endpoint)
    }
}

pub fn markdown(cells: &[CellSummary<'_>]) -> String {
    let mut text = String::from(
        "| Artifact | System | Julia | CUDA | Driver | Status | Note |\n|---|---|---|---|---|---|---|\n",
    );
    for CellSummary { cell, status, note, julia_version, .. } in cells {
        let julia = julia_version.map_or_else(|| cell.julia.to_string(), ToString::to_string);
        let cuda = cell.cuda.map(|cuda| cuda.to_string()).unwrap_or_default();
        let driver = cell.driver.as_ref().map(ToString::to_string).unwrap_or_default();
        let escape = |c: char| match c {
            '\n' | '\r' => " ".into(),
            '\\' | '|' | '<' | '>' | '[' | ']' | '*' | '`' | '&' => format!("\\{c}"),
            _ => c.to_string(),
        };
        let note: String = note.unwrap_or_default().chars().map(escape).collect();
        let _ = writeln!(
            text,
            "| {} | {} | {julia} | {cuda} | {driver} | {} {status} | {note} |",
            cell.artifact,
            cell.os,
            mark(*status)
        );
    }
    text
}
