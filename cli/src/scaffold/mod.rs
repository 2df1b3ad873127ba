//! The files that `init` writes, fitted to a project.

pub mod aws;
mod bounds;

use std::path::Path;

use jlkiln_agent::project::Project;
use jlkiln_dist::files::{self, with_slashes};
use jlkiln_matrix::config::Config;
use jlkiln_matrix::record::machine::Machine;
use jlkiln_matrix::series::{JuliaRequest, Series};
use jlkiln_runner::{Context, Error, Result, toolchain};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Value, context};
use serde_json::json;

/// The systems that GitHub has machines of, under the same names.
const HOSTED: [&str; 8] = [
    "ubuntu-22.04",
    "ubuntu-24.04",
    "ubuntu-26.04",
    "ubuntu-22.04-arm",
    "ubuntu-24.04-arm",
    "ubuntu-26.04-arm",
    "windows-2022",
    "windows-2025",
];
const WORKLOADS: [&str; 4] =
    ["precompile.jl", "workload.jl", "precompile_execution_file.jl", "build/precompile.jl"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Through GitHub's runners, to Releases and Pages.
    GitHub,
    /// Through GitHub's runners, to S3.
    S3,
    /// Through agents, to S3.
    Queue,
}

/// Fills a template. Its marks are `<< >>` and `<% %>`, since a workflow is full of braces.
fn render(template: &str, values: Value) -> String {
    let syntax = SyntaxConfig::builder()
        .variable_delimiters("<<", ">>")
        .block_delimiters("<%", "%>")
        .trim_blocks(true)
        .keep_trailing_newline(true)
        .build();
    let mut templates = Environment::new();
    templates.set_syntax(syntax.expect("the marks differ"));
    templates.add_function("off_unless", |holds: bool| if holds { "" } else { "# " });
    templates.render_str(template, values).expect("the tests render each template")
}

/// The manifest's series if there is one, since its versions were resolved for that. Otherwise the
/// newest that can be had.
fn julia(context: &Context, project: &Project) -> Result<Series> {
    let bound = project.folder.toml.compat.get("julia");
    let resolved_for = project
        .user_manifest(None)?
        .and_then(|manifest| manifest.julia_version)
        .map(|version| Series::of(&version));
    let on_offer = toolchain::series_on_offer(context);
    let mut suggestions: Vec<Series> = Series::suggestions().collect();
    suggestions.sort_by_key(|series| on_offer.as_ref().is_some_and(|all| !all.contains(series)));
    let mut choices =
        resolved_for.filter(|series| series.is_known()).into_iter().chain(suggestions);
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

pub fn config(
    context: &Context,
    project: &Project,
    machine: &Machine,
    route: Route,
) -> Result<String> {
    let exists = |file: &&str| project.folder.path.join(file).is_file();
    let uses_cuda = project.cuda_use().is_some();
    let workload = WORKLOADS.into_iter().find(exists);
    let is_hosted = HOSTED.contains(&machine.os.to_string().as_str());
    // `stage` runs on this one, so a config that lists no system stands for it.
    let mut hosted = vec![json!(HOSTED[1]).to_string()];
    if is_hosted && machine.os.to_string() != HOSTED[1] {
        hosted.push(json!(machine.os).to_string());
    }
    let values = context! {
        // A job for a system that GitHub has no machines of would wait for a day.
        names_os => is_hosted || route == Route::Queue,
        is_only_hosted => uses_cuda && route != Route::Queue,
        os => machine.os.to_string(),
        julia => julia(context, project)?.to_string(),
        uses_cuda,
        names_driver => uses_cuda && machine.driver.is_some(),
        driver => machine.driver.as_ref().map_or(580, |driver| driver.branch()),
        name => Config::implied(&project.name, JuliaRequest::Any).artifacts.remove(0).name,
        is_app => has_entry_point(project),
        has_workload => workload.is_some(),
        workload => workload.unwrap_or(WORKLOADS[0]),
        has_smoke => exists(&"test/smoke.jl"),
        hosted => hosted.join(", "),
    };
    Ok(render(include_str!("jlkiln.toml"), values))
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
        include_str!("cache.yml"),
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
    let machines = if is_queue {
        "Set the variable JLKILN_NATS_SERVER and the secret JLKILN_NATS_CREDENTIALS, \
         and start the agents."
    } else {
        "If you have self-hosted runners, give each the labels that `jlkiln doctor` shows on it."
    };
    // A JSON string is a YAML one too.
    let values = context! {
        is_github => route == Route::GitHub,
        store => format!("${{{{ {store} }}}}"),
        staging => format!("${{{{ {staging} }}}}"),
        name => name.clone(),
        branch => json!(default_branch(project)).to_string(),
        action => json!(action).to_string(),
        directory => json!(if folder.is_empty() { "." } else { &folder }).to_string(),
        needs => if is_queue { "plan" } else { "plan, build, check" },
        machines,
    };
    (name, render(&template.concat(), values))
}
