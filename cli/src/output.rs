//! Data on stdout, for people or as JSON.

use std::fmt::Write as _;
use std::io::Write as _;

use console::style;
use jlkiln_agent::{Context, Result};
use jlkiln_dist::site::mark;
use jlkiln_dist::table::Summary;
use jlkiln_matrix::{Finding, text};
use serde::Serialize;

use crate::progress::{Progress, colour, inert};

pub struct Output {
    json: bool,
    pub verbose: bool,
    pub progress: Progress,
}

impl Output {
    pub fn new(json: bool, verbose: bool) -> Self {
        Self { json, verbose, progress: Progress::new(verbose) }
    }

    /// A context whose events are shown as progress.
    pub fn context(&self) -> Result<Context> {
        let progress = self.progress.clone();
        Context::from_environment(move |event| progress.show(event))
    }

    /// Prints `value` with `--json`, and else what `for_people` makes of it. A closed pipe is no error.
    pub fn data(&self, value: &impl Serialize, for_people: impl FnOnce() -> String) {
        self.progress.clear();
        // GitHub takes `##[` for a command anywhere in a line. It can only be inside a string, where this is the same text.
        let json = || serde_json::to_string_pretty(value).expect("plain data").replace("##[", "##\\u005b") + "\n";
        let text = if self.json { json() } else { for_people() };
        let _ = std::io::stdout().write_all(text.as_bytes());
    }

    /// Unless `--verbose` is given, a long run of findings with one cause is cut short.
    pub fn findings(&self, findings: &[Finding]) -> String {
        const SHOWN: usize = 30;
        let mut text = String::new();
        for run in findings.chunk_by(|a, b| (a.severity, &a.advice) == (b.severity, &b.advice)) {
            let shown = if self.verbose { run.len() } else { run.len().min(SHOWN) };
            for finding in &run[..shown] {
                describe(&mut text, finding, run.len() <= 3 || self.verbose);
            }
            if shown < run.len() {
                let _ = writeln!(text, "and {} more, which `--verbose` shows", run.len() - shown);
            }
            let _ = writeln!(text, "  {} {}\n", style("help:").cyan().bold(), inert(&run[0].advice));
        }
        text
    }
}

fn describe(text: &mut String, finding: &Finding, with_evidence: bool) {
    let label = if finding.is_error() { style("error").red() } else { style("warning").yellow() };
    let _ = writeln!(text, "{}[{}]: {}", label.bold(), inert(&finding.cause), inert(&finding.message));
    let place =
        finding.file.as_ref().map(|file| finding.line.map_or_else(|| file.clone(), |line| format!("{file}:{line}")));
    let caller = finding.caller.as_ref().map(|caller| format!("pulled in by {caller}"));
    let facts: Vec<String> = [finding.package.clone(), place, caller].into_iter().flatten().collect();
    if !facts.is_empty() {
        let _ = writeln!(text, "  --> {}", inert(&facts.join(", ")));
    }
    for line in finding.evidence.iter().filter(|_| with_evidence).flat_map(|evidence| evidence.lines()).take(14) {
        let _ = writeln!(text, "   | {}", inert(&text::clip(line, 200)));
    }
}

/// Lines up `rows` under `header`, without the columns that are empty in every row.
pub fn columns<const N: usize>(header: [&str; N], rows: &[[String; N]]) -> String {
    let widest = |i: usize| rows.iter().map(|row| console::measure_text_width(&row[i])).max().unwrap_or(0);
    let widths: Vec<(usize, usize)> =
        (0..N).map(|i| (i, widest(i))).filter(|(_, w)| *w > 0).map(|(i, w)| (i, w.max(header[i].len()))).collect();
    let mut text = String::new();
    for row in
        std::iter::once(&header.map(|title| style(title).bold().to_string())).chain(rows).filter(|_| !rows.is_empty())
    {
        let cells = widths.iter().map(|(i, width)| console::pad_str(&row[*i], *width, console::Alignment::Left, None));
        let _ = writeln!(text, "{}", cells.collect::<Vec<_>>().join("  ").trim_end());
    }
    text
}

pub fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn table(cells: &[Summary<'_>]) -> String {
    let row = |summary: &Summary<'_>| {
        let cell = summary.cell;
        [
            cell.artifact.clone(),
            cell.os.to_string(),
            summary.julia_version.map_or_else(|| cell.julia.to_string(), ToString::to_string),
            optional(cell.cuda),
            optional(cell.driver.as_ref()),
            style(format!("{} {}", mark(summary.status), summary.status)).fg(colour(summary.status)).to_string(),
            optional(summary.size.map(text::size)),
            inert(&text::clip(summary.note.unwrap_or_default(), 100)),
        ]
    };
    columns(
        ["Artifact", "System", "Julia", "CUDA", "Driver", "Status", "Size", "Note"],
        &cells.iter().map(row).collect::<Vec<_>>(),
    )
}
