//! From an order to GitHub's job matrices.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{BuildDecision, BuildItem, Order, Task, TaskKind};
use crate::Digest;
use crate::config::Runners;
use crate::plan::Cell;
use crate::record::input::BuildInput;
use crate::system::os::Os;
use crate::version::Driver;

/// The most jobs that GitHub makes from the matrices of one run.
pub const MAX_JOBS: usize = 256;

/// One job on one runner.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RunnerJob {
    pub name: String,
    pub labels: Vec<String>,
    /// With spaces between them.
    pub tasks: String,
    /// Its first task, which no other job has.
    pub id: String,
    /// The ids of the jobs that build its images, with commas between them.
    pub builds: String,
    /// It begins the key of each cache that fits its first task. A check has that of its build.
    pub cache: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Matrices {
    pub builds: Vec<RunnerJob>,
    pub checks: Vec<RunnerJob>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the plan needs {0} different kinds of job, \
     and GitHub runs at most {MAX_JOBS} in one workflow. \
     List fewer systems or drivers, or use `jlkiln submit`, which has no such limit."
)]
pub struct TooManyRunners(usize);

/// The labels that tell a self-hosted runner of `os` from the others. `gpu` holds the driver, if
/// one is named.
pub fn labels(os: &Os, gpu: Option<Option<&Driver>>) -> Vec<String> {
    let mut labels = vec![os.to_string()];
    if let Some(driver) = gpu {
        labels.push("gpu".into());
        labels.extend(driver.map(|driver| format!("driver-{driver}")));
    }
    labels
}

fn cache_name(item: &BuildItem) -> String {
    let settings = match &item.build {
        BuildDecision::Wanted(job) => Some((job.julia.runtime, job.input(BuildInput::Jlkiln))),
        _ => None,
    };
    format!("jlkiln-{}-", Digest::of_json(&(&item.target, settings)).short())
}

impl Runners {
    fn labels(&self, os: &Os, cell: Option<&Cell>) -> Vec<String> {
        let gpu = cell.filter(|cell| cell.needs_gpu()).map(|cell| cell.driver.as_ref());
        if gpu.is_none() && self.hosted.contains(os) {
            return vec![os.to_string()];
        }
        [vec!["self-hosted".into()], labels(os, gpu), self.labels.clone()].concat()
    }

    /// `None` if no runner is asked.
    fn labels_of(&self, order: &Order, task: Task) -> Option<Vec<String>> {
        if task.kind == TaskKind::SecondBuild {
            return Some(self.second_opinion_labels());
        }
        if !self.only_hosted {
            return Some(self.labels(order.system(task), order.cell_to_match(task)));
        }
        let system = match order.cell(task) {
            Some(cell) if cell.needs_gpu() => None,
            Some(cell) => self.hosted.iter().find(|os| **os == cell.os),
            None => {
                let platform = order.build_item(task).target.platform;
                let hosted = self.hosted.iter().filter(|os| os.platform() == platform);
                hosted.min_by_key(|os| os.age())
            }
        };
        system.map(|os| vec![os.to_string()])
    }

    /// GitHub gives each job on its own runners a new machine.
    fn second_opinion_labels(&self) -> Vec<String> {
        if self.second_opinion.is_empty() {
            return vec!["ubuntu-24.04".into()];
        }
        self.second_opinion.clone()
    }

    /// Each task is a job of its own while they fit. Past that, tasks for the same runners share a
    /// job.
    pub fn matrices(&self, order: &Order) -> Result<Matrices, TooManyRunners> {
        let mut groups: BTreeMap<(bool, Vec<String>), Vec<Task>> = BTreeMap::new();
        for task in order.tasks() {
            let Some(labels) = self.labels_of(order, task) else { continue };
            // A second build waits for the first, as a check does.
            groups.entry((task.kind != TaskKind::Build, labels)).or_default().push(task);
        }
        if groups.len() > MAX_JOBS {
            return Err(TooManyRunners(groups.len()));
        }
        let mut share = 1;
        while groups.values().map(|tasks| tasks.len().div_ceil(share)).sum::<usize>() > MAX_JOBS {
            share += 1;
        }
        let mut matrices = Matrices::default();
        // Builds come first, so each check finds the job of its build here.
        let mut job_ids: BTreeMap<Task, String> = BTreeMap::new();
        for ((is_check, labels), tasks) in groups {
            let list = if is_check { &mut matrices.checks } else { &mut matrices.builds };
            for tasks in tasks.chunks(share) {
                let id = tasks[0].to_string();
                let builds: BTreeSet<&str> = tasks
                    .iter()
                    .filter_map(|it| job_ids.get(&it.its_build()))
                    .map(String::as_str)
                    .collect();
                list.push(RunnerJob {
                    name: match tasks.len() - 1 {
                        0 => order.describe(tasks[0]),
                        more => format!("{}, and {more} more", order.describe(tasks[0])),
                    },
                    labels: labels.clone(),
                    tasks: tasks.iter().map(Task::to_string).collect::<Vec<_>>().join(" "),
                    id: id.clone(),
                    builds: Vec::from_iter(builds).join(","),
                    cache: cache_name(order.build_item(tasks[0])),
                });
                job_ids.extend(tasks.iter().map(|task| (*task, id.clone())));
            }
        }
        Ok(matrices)
    }
}
