//! What differs between a run that passed and a later one that did not.

use jlkiln_matrix::pkg::manifest;
use jlkiln_matrix::record::Record;
use jlkiln_matrix::record::job::CheckJob;
use jlkiln_matrix::text;
use serde_json::json;

pub(super) fn of_builds(then: &Record, now: &Record) -> Vec<String> {
    let (Some(then), Some(now)) = (then.build_job(), now.build_job()) else { return Vec::new() };
    let mut lines = Vec::new();
    if then.julia.version != now.julia.version {
        lines.push(format!("Julia {} → {}", then.julia.version, now.julia.version));
    }
    if let (Some(old), Some(new)) = (&then.origin.commit, &now.origin.commit)
        && old != new
    {
        lines.push(format!("commit {} → {}", text::clip(old, 12), text::clip(new, 12)));
    }
    lines.extend(manifest::differences(&then.packages, &now.packages));
    lines.extend(now.changes_since(then));
    lines
}

pub(super) fn of_checks(then: &Record, now: &Record) -> Vec<String> {
    let mut lines = match (then.check_job(), now.check_job()) {
        (Some(then), Some(now)) => of_check_inputs(then, now),
        _ => Vec::new(),
    };
    for ((label, old), (_, new)) in surroundings(then).into_iter().zip(surroundings(now)) {
        if old != new {
            lines.push(format!("{label} {old} → {new}"));
        }
    }
    lines
}

fn of_check_inputs(then: &CheckJob, now: &CheckJob) -> Vec<String> {
    let mut lines = Vec::new();
    let [old, new] = [then, now].map(|job| json!(job.options));
    for (key, value) in new.as_object().into_iter().flatten() {
        if old[key] != *value {
            let show = |value: &serde_json::Value| match value.is_null() {
                true => "not set".into(),
                false => text::clip(&value.to_string(), 200),
            };
            lines.push(format!("the check's `{key}`: {} → {}", show(&old[key]), show(value)));
        }
    }
    if then.files.tree_sha1 != now.files.tree_sha1 {
        lines.push("the smoke test, or a file that it reads, changed".into());
    }
    if then.checker != now.checker {
        lines.push("another release of jlkiln checked it".into());
    }
    lines
}

fn surroundings(check: &Record) -> [(&'static str, String); 5] {
    let machine = &check.machine;
    let or_none = |text: Option<String>| text.unwrap_or("none".into());
    [
        ("driver", or_none(machine.driver.as_ref().map(ToString::to_string))),
        ("GPU", or_none(machine.gpus.first().map(|gpu| gpu.name.clone()))),
        ("processor", machine.cpu.clone()),
        ("kernel", machine.kernel.clone()),
        ("isolation", check.isolation.to_string()),
    ]
}
