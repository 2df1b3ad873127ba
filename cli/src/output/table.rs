//! Text in columns.

use console::style;
use jlkiln_agent::pipeline::{JobSummary, RunSummary};
use jlkiln_dist::index::table::CellSummary;
use jlkiln_dist::site::mark;
use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::text;

use super::progress::{colour, inert};

/// Lines up `rows` under `header`, without the columns that are empty in every row.
pub fn columns<const N: usize>(header: [&str; N], rows: &[[String; N]]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut widths = Vec::new();
    for (column, title) in header.iter().enumerate() {
        let widest = rows.iter().map(|row| console::measure_text_width(&row[column])).max();
        if let Some(widest @ 1..) = widest {
            widths.push((column, widest.max(title.len())));
        }
    }
    let line = |row: &[String; N]| {
        let pad = |&(column, width): &(usize, usize)| {
            console::pad_str(&row[column], width, console::Alignment::Left, None)
        };
        let padded: Vec<_> = widths.iter().map(pad).collect();
        format!("{}\n", padded.join("  ").trim_end())
    };
    let header = header.map(|title| style(title).bold().to_string());
    std::iter::once(&header).chain(rows).map(line).collect()
}

pub fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Each cell of a run that has not been published.
pub fn cells(summary: &RunSummary) -> String {
    let row = |check: &JobSummary<Cell>| {
        let note = inert(check.reason.as_deref().unwrap_or_default());
        [check.subject.to_string(), check.status.to_string(), note]
    };
    let rows: Vec<_> = summary.checks.iter().chain(&summary.skipped).map(row).collect();
    columns(["Cell", "Status", "Note"], &rows)
}

/// The compatibility table.
pub fn table(cells: &[CellSummary<'_>]) -> String {
    let row = |summary: &CellSummary<'_>| {
        let cell = summary.cell;
        [
            cell.artifact.clone(),
            optional(summary.version),
            cell.os.to_string(),
            summary.julia_version.map_or_else(|| cell.julia.to_string(), ToString::to_string),
            optional(cell.cuda),
            optional(cell.driver.as_ref()),
            style(format!("{} {}", mark(summary.status), summary.status))
                .fg(colour(summary.status))
                .to_string(),
            optional(summary.size.map(text::size)),
            inert(&text::clip(summary.note.unwrap_or_default(), 100)),
        ]
    };
    columns(
        ["Artifact", "Version", "System", "Julia", "CUDA", "Driver", "Status", "Size", "Note"],
        &cells.iter().map(row).collect::<Vec<_>>(),
    )
}
