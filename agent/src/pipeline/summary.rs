//! What an order's answers come to: a result for each cell, and a summary for the user.

use jlkiln_dist::publish::CellResult;
use jlkiln_dist::store::layout;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::finding::first_error;
use jlkiln_matrix::order::schedule::{self, AcceptedAnswer, Answers};
use jlkiln_matrix::order::{BuildDecision, CheckItem, Order, Task};
use jlkiln_matrix::plan::{Cell, Target};
use jlkiln_matrix::record::{Kernels, Observed, Share, StoredRecord};
use jlkiln_matrix::{Blob, Digest, Finding, Status};
use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct RunSummary {
    pub builds: Vec<JobSummary<Target>>,
    pub checks: Vec<JobSummary<Cell>>,
    /// The cells that a rule excludes.
    pub skipped: Vec<JobSummary<Cell>>,
    /// What went wrong with a machine, and not with the project.
    pub errors: Vec<String>,
}

impl RunSummary {
    /// One of the cells, if every cell is unsupported.
    pub fn all_unsupported(&self) -> Option<&JobSummary<Cell>> {
        let mut cells = self.checks.iter().chain(&self.skipped);
        let is_all = cells.clone().all(|cell| cell.status == Status::Unsupported);
        if is_all { cells.next() } else { None }
    }
}

/// What became of one build or check of the plan.
#[derive(Clone, Debug, Serialize)]
pub struct JobSummary<T> {
    #[serde(flatten)]
    pub subject: T,
    pub status: Status,
    pub cached: bool,
    pub findings: Vec<Finding>,
    /// Why it was not run, or why a build was not reused.
    pub reason: Option<String>,
    pub record: Option<Digest>,
    /// Paths in the store.
    pub log: Option<String>,
    pub archive: Option<String>,
    /// The parts of each of the archive's layers.
    pub layers: Vec<Vec<String>>,
    /// The bytes of the archive and its layers.
    pub size: Option<u64>,
    pub largest: Vec<Share>,
    pub kernels: Option<Kernels>,
    pub seconds: Option<f64>,
    pub peak_memory: Option<u64>,
    pub repaired: Vec<String>,
    /// The backend that really built the image, and why that was not the chained one.
    pub backend: Option<Backend>,
    pub fallback_reason: Option<String>,
    /// Whether the same inputs give the same bytes, and why they do not where that was preferred.
    pub reproducible: Option<bool>,
    pub irreproducible_reason: Option<String>,
    /// The record of a second machine's build of the same bytes, if one ran for this order.
    pub second_opinion: Option<Digest>,
    pub observed: Option<Observed>,
}

impl<T> JobSummary<T> {
    fn not_run(subject: T, status: Status, reason: &str) -> Self {
        Self {
            subject,
            status,
            cached: false,
            findings: Vec::new(),
            reason: Some(reason.into()),
            record: None,
            log: None,
            archive: None,
            layers: Vec::new(),
            size: None,
            largest: Vec::new(),
            kernels: None,
            seconds: None,
            peak_memory: None,
            repaired: Vec::new(),
            backend: None,
            fallback_reason: None,
            reproducible: None,
            irreproducible_reason: None,
            second_opinion: None,
            observed: None,
        }
    }

    fn ran(subject: T, stored: &StoredRecord, cached: bool) -> Self {
        let record = &stored.record;
        let image = record.image.as_ref();
        let layers = image.iter().flat_map(|image| &image.archive.layers);
        let key_of = |part: &Blob| layout::layer(part.sha256);
        Self {
            subject,
            status: record.status,
            cached,
            findings: record.findings.clone(),
            reason: None,
            record: Some(stored.digest),
            log: Some(layout::log(record.log.sha256)),
            archive: image.map(|image| layout::archive(image.archive.blob.sha256)),
            layers: layers.map(|layer| layer.parts.iter().map(key_of).collect()).collect(),
            size: image.map(|image| image.archive.download_size()),
            largest: image.map(|image| image.largest.clone()).unwrap_or_default(),
            kernels: image.and_then(|image| image.kernels.clone()),
            seconds: Some(record.seconds),
            peak_memory: Some(record.peak_memory),
            repaired: image.map(|image| image.repaired.clone()).unwrap_or_default(),
            backend: record.backend(),
            fallback_reason: record.fallback_reason().map(String::from),
            reproducible: image.map(|image| image.recipe.is_some()),
            irreproducible_reason: record.irreproducible_reason().map(String::from),
            second_opinion: None,
            observed: record.observed.clone(),
        }
    }
}

/// How far a cell got.
enum CellState<'a> {
    Unbuilt(String),
    BuildFailed(&'a StoredRecord),
    RuledOut(&'a Finding),
    Unchecked { reason: &'a str, build: Digest },
    Checked(&'a StoredRecord),
}

/// The record of `task`, or why there is none.
fn record_of<'a>(
    order: &'a Order,
    answers: &'a Answers,
    task: Task,
) -> Result<&'a StoredRecord, &'a str> {
    match (answers.get(&task), &order.build_item(task).build) {
        (Some(AcceptedAnswer::Ran(stored)), _) => Ok(stored),
        (Some(AcceptedAnswer::Untested(reason) | AcceptedAnswer::Broken(reason)), _) => Err(reason),
        (None, BuildDecision::Unprepared(reason)) => Err(reason),
        (None, _) => Err("no machine finished it"),
    }
}

/// The record that decides whether `build` has an image to publish, or why there is none. Where a
/// second opinion is wanted, that has the last word.
fn decisive_build<'a>(
    order: &'a Order,
    answers: &'a Answers,
    build: Task,
) -> Result<&'a StoredRecord, String> {
    let first = record_of(order, answers, build)?;
    let Some(again) = order.second_build(build).filter(|_| first.record.image.is_some()) else {
        return Ok(first);
    };
    match record_of(order, answers, again) {
        Ok(second) if second.record.image.is_some() => Ok(first),
        Ok(failed) => Ok(failed),
        Err(reason) => Err(format!("it was built, but has no second opinion: {reason}")),
    }
}

fn cell_state<'a>(order: &'a Order, answers: &'a Answers, task: Task) -> CellState<'a> {
    let built = match decisive_build(order, answers, task.its_build()) {
        Ok(built) if built.record.image.is_some() => built,
        Ok(failed) => return CellState::BuildFailed(failed),
        Err(reason) => return CellState::Unbuilt(reason),
    };
    if let Some(advisory) = order.check_item(task).and_then(|it| first_error(&it.obstacles)) {
        return CellState::RuledOut(advisory);
    }
    match record_of(order, answers, task) {
        Ok(checked) => CellState::Checked(checked),
        Err(reason) => CellState::Unchecked { reason, build: built.digest },
    }
}

/// What is published for the check `task`.
pub(super) fn cell_result(order: &Order, answers: &Answers, task: Task) -> CellResult {
    let cell = order.cell(task).expect("only a check has a cell").clone();
    match cell_state(order, answers, task) {
        CellState::Unbuilt(reason) => CellResult::Untested { cell, reason, build: None },
        CellState::BuildFailed(failed) => CellResult::BuildFailed { cell, build: failed.digest },
        CellState::RuledOut(advisory) => {
            CellResult::Unsupported { cell, reason: advisory.message.clone() }
        }
        CellState::Unchecked { reason, build } => {
            CellResult::Untested { cell, reason: reason.into(), build: Some(build) }
        }
        CellState::Checked(checked) => CellResult::Checked { check: checked.digest },
    }
}

pub(super) fn summarise(order: &Order, answers: &Answers) -> RunSummary {
    let mut summary = RunSummary::default();
    for (cell, reason) in &order.unsupported {
        summary.skipped.push(JobSummary::not_run(cell.clone(), Status::Unsupported, reason));
    }
    for (build, _) in order.builds() {
        summary.builds.push(summarise_build(order, answers, build));
        for (task, check) in order.checks(build) {
            summary.checks.push(summarise_check(check, cell_state(order, answers, task)));
        }
    }
    for (task, answer) in answers {
        if let AcceptedAnswer::Broken(reason) = answer {
            summary.errors.push(format!("{}: {reason}", order.describe(*task)));
        }
    }
    summary
}

fn summarise_build(order: &Order, answers: &Answers, build: Task) -> JobSummary<Target> {
    let item = order.build_item(build);
    let target = item.target.clone();
    match decisive_build(order, answers, build) {
        Ok(built) => {
            let cached = matches!(item.build, BuildDecision::Reused(_));
            JobSummary {
                reason: item.change.clone(),
                second_opinion: schedule::passed_build(answers, build.second_build())
                    .map(|it| it.digest),
                ..JobSummary::ran(target, built, cached)
            }
        }
        Err(reason) => JobSummary::not_run(target, Status::Untested, &reason),
    }
}

fn summarise_check(check: &CheckItem, state: CellState<'_>) -> JobSummary<Cell> {
    let cell = check.cell.clone();
    match state {
        CellState::Unbuilt(reason) => JobSummary::not_run(cell, Status::Untested, &reason),
        CellState::Unchecked { reason, .. } => JobSummary::not_run(cell, Status::Untested, reason),
        CellState::BuildFailed(failed) => JobSummary {
            findings: first_error(&failed.record.findings).into_iter().cloned().collect(),
            ..JobSummary::not_run(cell, failed.record.status, "its build did not pass")
        },
        CellState::RuledOut(advisory) => JobSummary {
            findings: check.obstacles.clone(),
            ..JobSummary::not_run(cell, Status::Unsupported, &advisory.message)
        },
        CellState::Checked(checked) => {
            let cached = check.reused.or(check.earlier_pass) == Some(checked.digest);
            JobSummary::ran(cell, checked, cached)
        }
    }
}
