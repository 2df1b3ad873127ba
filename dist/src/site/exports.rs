//! The table for programs and READMEs: JSON, Markdown, badges, and an `Artifacts.toml` for Pkg.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use jlkiln_matrix::Status;
use jlkiln_matrix::os::Platform;
use serde_json::json;

use super::{Site, mark};
use crate::Result;
use crate::store::layout;
use crate::table::{Row, Summary};

const FORMAT: u32 = 1;

impl Site<'_> {
    pub(super) fn write_exports(&self, changed_artifacts: &BTreeSet<&str>) -> Result<()> {
        #[derive(serde::Serialize)]
        struct Table<'a> {
            format: u32,
            sequence: u64,
            cells: &'a [Summary<'a>],
        }
        let cells: Vec<Summary<'_>> = self.rows.iter().map(Row::summary).collect();
        let table = Table { format: FORMAT, sequence: self.index.sequence, cells: &cells };
        self.put("table.json", &serde_json::to_string(&table).expect("plain data"))?;
        self.put("table.md", &markdown(&cells))?;
        self.put("Artifacts.toml", &self.artifacts_toml())?;
        for rows in self.rows.chunk_by(|a, b| a.cell.artifact == b.cell.artifact) {
            if changed_artifacts.contains(rows[0].cell.artifact.as_str()) {
                self.write_badge(rows)?;
            }
        }
        Ok(())
    }

    fn write_badge(&self, rows: &[Row<'_>]) -> Result<()> {
        let name = &rows[0].cell.artifact;
        let statuses = || rows.iter().map(|row| row.current.status).filter(|status| *status != Status::Unsupported);
        let (passed, total) = (statuses().filter(|status| *status == Status::Pass).count(), statuses().count());
        let message = format!("{passed} of {total} pass");
        let colour = match statuses().any(Status::is_negative) {
            true => "b3261e",
            false if passed == total && total > 0 => "1a7f37",
            false => "6b6b6b",
        };
        let endpoint = json!({ "schemaVersion": 1, "label": name, "message": message, "color": colour });
        self.put(&format!("badges/{name}.json"), &endpoint.to_string())?;
        let (left, right) = (7 * name.len() + 14, 7 * message.len() + 14);
        let svg = format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="20" role="img" aria-label="{name}: {message}"><rect width="{left}" height="20" fill="#444"/><rect x="{left}" width="{right}" height="20" fill="#{colour}"/><g fill="#fff" font-family="Verdana,sans-serif" font-size="11" text-anchor="middle"><text x="{}" y="14">{name}</text><text x="{}" y="14">{message}</text></g></svg>"##,
            left + right,
            left / 2,
            left + right / 2,
        );
        self.put(&format!("badges/{name}.svg"), &svg)
    }

    /// Pkg cannot tell distributions or drivers apart, so an image is listed only if no cell speaks against it.
    fn artifacts_toml(&self) -> String {
        let doubted: BTreeSet<_> = self
            .rows
            .iter()
            .filter(|row| row.current.status.is_negative())
            .map(|row| row.current.verdict.build)
            .collect();
        let mut newest = BTreeMap::new();
        let mut passes: Vec<_> = self.rows.iter().map(|row| row.current).filter(|s| s.status == Status::Pass).collect();
        passes.sort_by_key(|standing| standing.verdict.sequence);
        for standing in passes.iter().filter(|standing| !doubted.contains(&standing.verdict.build)) {
            let (Some(build), Some(download)) = (standing.build, standing.download()) else { continue };
            let cuda = build.target.cuda.map(|cuda| format!("-cuda-{cuda}")).unwrap_or_default();
            let name = format!("{}-julia-{}{cuda}", build.target.artifact, build.julia);
            newest.insert((name, build.target.platform), download);
        }
        let base = &self.index.store.url;
        let base = if base.contains("://") {
            base.clone()
        } else {
            format!("file://{}", base.replace('%', "%25").replace(' ', "%20"))
        };
        let mut text = String::from("# Written by jlkiln. Each entry passed wherever it was checked.\n");
        for ((name, platform), download) in newest {
            let tags = match platform {
                Platform::LinuxX64 => "os = \"linux\"\narch = \"x86_64\"\nlibc = \"glibc\"",
                Platform::LinuxArm64 => "os = \"linux\"\narch = \"aarch64\"\nlibc = \"glibc\"",
                Platform::WindowsX64 => "os = \"windows\"\narch = \"x86_64\"",
            };
            let sha256 = download.archive.sha256;
            let url = toml::Value::from(format!("{base}/{}", layout::archive(sha256)));
            let _ = write!(
                text,
                "\n[[\"{name}\"]]\ngit-tree-sha1 = \"{}\"\n{tags}\nlazy = true\n\n    [[\"{name}\".download]]\n    url = {url}\n    sha256 = \"{sha256}\"\n",
                download.tree_sha1
            );
        }
        text
    }
}

pub fn markdown(cells: &[Summary<'_>]) -> String {
    let mut text =
        String::from("| Artifact | System | Julia | CUDA | Driver | Status | Note |\n|---|---|---|---|---|---|---|\n");
    for Summary { cell, status, note, julia_version, .. } in cells {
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
