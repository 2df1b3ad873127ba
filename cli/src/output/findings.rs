//! Findings, as a compiler would show them.

use std::fmt::{Display, Write};

use console::style;
use jlkiln_agent::pipeline::{JobSummary, RunSummary};
use jlkiln_matrix::{Finding, text};

use super::Output;
use super::progress::inert;

/// Unless `--verbose` is given, a run of findings with one advice is cut to this length.
const MAX_SHOWN: usize = 30;
/// A longer run is shown without its evidence.
const MAX_WITH_EVIDENCE: usize = 3;
const EVIDENCE_LINES: usize = 14;

impl Output {
    pub fn findings(&self, findings: &[Finding]) -> String {
        let mut text = String::new();
        for run in findings.chunk_by(|a, b| a.severity == b.severity && a.advice == b.advice) {
            let shown = if self.verbose { run.len() } else { run.len().min(MAX_SHOWN) };
            for finding in &run[..shown] {
                describe(&mut text, finding);
                if self.verbose || run.len() <= MAX_WITH_EVIDENCE {
                    quote_evidence(&mut text, finding);
                }
            }
            if shown < run.len() {
                let _ = writeln!(text, "and {} more, which `--verbose` shows", run.len() - shown);
            }
            let _ =
                writeln!(text, "  {} {}\n", style("help:").cyan().bold(), inert(&run[0].advice));
        }
        text
    }

    /// What is worth saying about each job that ran. `logs` is the address of the store that has their logs.
    pub fn jobs(&self, summary: &RunSummary, logs: &str) -> String {
        let builds = summary.builds.iter().map(|build| self.job(build, logs));
        let checks = summary.checks.iter().map(|check| self.job(check, logs));
        format!("\n{}", builds.chain(checks).collect::<String>())
    }

    fn job<T: Display>(&self, job: &JobSummary<T>, logs: &str) -> String {
        let mut findings = job.findings.clone();
        // Each repaired method has a warning, for which one line below stands in.
        findings.retain(|it| it.is_error() || it.method.is_none() || self.verbose);
        let Some(log) = &job.log else { return String::new() };
        if job.cached || (findings.is_empty() && job.repaired.is_empty()) {
            return String::new();
        }
        let mut text = format!("{}:\n{}", job.subject, self.findings(&findings));
        if !job.repaired.is_empty() {
            let _ = writeln!(
                text,
                "Repaired {} methods that hold or reach device code. \
                 `jlkiln scan` lists the leaks.",
                job.repaired.len()
            );
        }
        let _ = writeln!(text, "Log: {logs}/{log}\n");
        text
    }
}

fn describe(text: &mut String, finding: &Finding) {
    let label = if finding.is_error() { style("error").red() } else { style("warning").yellow() };
    let cause = inert(&finding.cause);
    let _ = writeln!(text, "{}[{cause}]: {}", label.bold(), inert(&finding.message));
    let place = match (&finding.file, finding.line) {
        (Some(file), Some(line)) => Some(format!("{file}:{line}")),
        (file, _) => file.clone(),
    };
    let caller = finding.caller.as_ref().map(|caller| format!("pulled in by {caller}"));
    let frame = finding.method.as_ref().filter(|_| finding.exception.is_some());
    let frame = frame.map(|function| format!("in {function}"));
    let phase = finding.phase.as_ref().map(|phase| format!("at {phase} time"));
    let facts: Vec<String> =
        [finding.package.clone(), place, frame, phase, caller].into_iter().flatten().collect();
    if !facts.is_empty() {
        let _ = writeln!(text, "  --> {}", inert(&facts.join(", ")));
    }
}

fn quote_evidence(text: &mut String, finding: &Finding) {
    for line in finding.evidence.as_deref().unwrap_or_default().lines().take(EVIDENCE_LINES) {
        let _ = writeln!(text, "   | {}", inert(&text::clip(line, 200)));
    }
}
