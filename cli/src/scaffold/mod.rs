//! The files that `init` writes, fitted to a project.

pub mod aws;
mod bounds;

use std::path::Path;

use jlkiln_agent::project::Project;
use jlkiln_dist::files::{self, with_slashes};
use jlkiln_matrix::config::Config;
use jlkiln_matrix::record::machine::Machine;
use jlkiln_matrix::series::{JuliaRequest, Series};
use jlkiln_runner::{Error, Result};
use serde_json::json;

/// The systems that GitHub has machines of, under the same names.
const HOSTED: [&str; 6] = [
    "ubuntu-22.04",
    "ubuntu-24.04",
    "ubuntu-22.04-arm",
    "ubuntu-24.04-arm",
    "windows-2022",
    "windows-2025",
];
const WORKLOADS: [&str; 4] =
    ["precompile.jl", "workload.jl", "precompile_execution_file.jl", "build/precompile.jl"];

const WORKLOAD_GPU: &str = "# Run it on a GPU, so that the image also has the code that leads up to a kernel.\n\
     workload_gpu = true\n";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Through GitHub's runners, to Releases and Pages.
    GitHub,
    /// Through GitHub's runners, to S3.
    S3,
    /// Through agents, to S3.
    Queue,
}

/// Leaves out the lines from `#if NAME` to `#end`, unless NAME is `wanted`.
fn select(template: &str, wanted: &str) -> String {
    let mut is_kept = true;
    let mut text = String::new();
    for line in template.lines() {
        match line.strip_prefix("#if ") {
            Some(name) => is_kept = name == wanted,
            None if line == "#end" => is_kept = true,
            None if is_kept => text += &format!("{line}\n"),
            None => {}
        }
    }
    text
}

/// Puts each value in the place of `%NAME%`, in one pass, so that no value is taken for a name.
fn fill(template: &str, values: &[(&str, String)]) -> String {
    let pieces = template.split('%').enumerate().map(|(at, piece)| {
        match values.iter().find(|(name, _)| *name == piece) {
            Some((_, value)) if at % 2 == 1 => value.as_str(),
            _ => piece,
        }
    });
    pieces.collect()
}

/// The manifest's series if there is one, since its versions were resolved for that.
fn julia(project: &Project) -> Result<Series> {
    let bound = project.folder.toml.compat.get("julia");
    let resolved_for = project
        .user_manifest(None)?
        .and_then(|manifest| manifest.julia_version)
        .map(|version| Series::of(&version));
    let mut choices =
        resolved_for.filter(|series| series.is_tested).into_iter().chain(Series::suggestions());
    choices
        .find(|series| bound.is_none_or(|bound| bounds::allows(bound, series.minor())))
        .ok_or_else(|| {
            let file = project.folder.file.display();
            Error::Usage(format!(
                "{file} allows no Julia from 1.10 on, which jlkiln needs. \
             Widen `julia` under `[compat]`."
            ))
        })
}

fn has_entry_point(project: &Project) -> bool {
    let sources =
        std::fs::read_dir(project.folder.path.join("src")).into_iter().flatten().flatten();
    let defines_it = |line: &str| {
        let line = line.trim_start().trim_start_matches("function ");
        line.trim_end() == "@main"
            || ["julia_main()", "(@main)(", "@main("].iter().any(|start| line.starts_with(start))
    };
    let mut texts = sources.filter_map(|file| files::read_text(&file.path(), 4 << 20).ok());
    project.folder.toml.uuid.is_some() && texts.any(|text| text.lines().any(defines_it))
}

pub fn config(project: &Project, machine: &Machine, route: Route) -> Result<String> {
    let off_unless = |holds: bool| if holds { String::new() } else { "# ".into() };
    let exists = |file: &&str| project.folder.path.join(file).is_file();
    let uses_cuda = project.cuda_use().is_some();
    let is_app = has_entry_point(project);
    let workload = WORKLOADS.into_iter().find(exists);
    let is_hosted = HOSTED.contains(&machine.os.to_string().as_str());
    // `stage` runs on this one, so a config that lists no system stands for it.
    let mut hosted = vec![json!(HOSTED[1]).to_string()];
    if is_hosted && machine.os.to_string() != HOSTED[1] {
        hosted.push(json!(machine.os).to_string());
    }
    let check = fill(
        if is_app { include_str!("app.toml") } else { include_str!("sysimage.toml") },
        &[("SMOKE", off_unless(exists(&"test/smoke.jl")))],
    );
    Ok(fill(
        include_str!("jlkiln.toml"),
        &[
            // A job for a system that GitHub has no machines of would wait for a day.
            ("IF_OS", off_unless(is_hosted || route == Route::Queue)),
            ("IF_ONLY_HOSTED", off_unless(uses_cuda && route != Route::Queue)),
            ("OS", machine.os.to_string()),
            ("JULIA", julia(project)?.to_string()),
            ("IF_CUDA", off_unless(uses_cuda)),
            ("IF_DRIVER", off_unless(uses_cuda && machine.driver.is_some())),
            ("DRIVER", machine.driver.as_ref().map_or(580, |driver| driver.branch()).to_string()),
            ("NAME", Config::implied(&project.name, JuliaRequest::Any).artifacts.remove(0).name),
            ("KIND", if is_app { "app" } else { "sysimage" }.into()),
            ("IF_WORKLOAD", off_unless(workload.is_some())),
            ("GPU_NOTE", if uses_cuda && workload.is_some() { WORKLOAD_GPU } else { "" }.into()),
            ("WORKLOAD", workload.unwrap_or(WORKLOADS[0]).into()),
            ("CHECK", check.trim_end().into()),
            ("HOSTED", hosted.join(", ")),
        ],
    ))
}

fn default_branch(project: &Project) -> String {
    let default = project
        .git(&["symbolic-ref", "--short", "refs/remotes/origin/HEAD"])
        .map(|name| name.replacen("origin/", "", 1));
    default.or_else(|| project.git(&["symbolic-ref", "--short", "HEAD"])).unwrap_or("main".into())
}

/// The workflow's name and text. `folder` is the project's place in its repository.
pub fn workflow(project: &Project, folder: &Path, route: Route, action: &str) -> (String, String) {
    let folder = with_slashes(folder);
    let is_queue = route == Route::Queue;
    // A repository may hold several projects, each with a workflow of its own.
    let name = if folder.is_empty() {
        "jlkiln".into()
    } else {
        format!("jlkiln-{}", folder.replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
    };
    let template = [
        include_str!("head.yml"),
        if is_queue { include_str!("queue.yml") } else { include_str!("runners.yml") },
        include_str!("publish.yml"),
    ];
    let (store, staging) = match route {
        Route::S3 | Route::Queue => ("vars.JLKILN_STORE".into(), "vars.JLKILN_STAGING"),
        Route::GitHub => (
            format!("vars.JLKILN_STORE || format('github://{{0}}/{name}', github.repository)"),
            "vars.JLKILN_STAGING || format('{0}/staging', runner.temp)",
        ),
    };
    // A JSON string is a YAML one too.
    let values = [
        ("STORE", format!("${{{{ {store} }}}}")),
        ("STAGING", format!("${{{{ {staging} }}}}")),
        ("NAME", name.clone()),
        ("BRANCH", json!(default_branch(project)).to_string()),
        ("ACTION", json!(action).to_string()),
        ("DIRECTORY", json!(if folder.is_empty() { "." } else { &folder }).to_string()),
        ("NEEDS", if is_queue { "plan" } else { "plan, build, check" }.into()),
        (
            "MACHINES",
            if is_queue {
                "Set the variable JLKILN_NATS_SERVER and the secret JLKILN_NATS_CREDENTIALS, \
                 and start the agents."
            } else {
                "If you have self-hosted runners, give each the labels that `jlkiln doctor` shows on it."
            }
            .into(),
        ),
    ];
    let template = select(&template.concat(), if route == Route::GitHub { "github" } else { "s3" });
    (name, fill(&template, &values))
}
