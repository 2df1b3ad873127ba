//! Running the packages' `deps/build.jl`, and keeping the packages as those left them.

use jlkiln_dist::files;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_runner::pkg;
use jlkiln_runner::process::Stop;
use toml::{Table, Value};

use super::{WHILE_LOADING, download};
use crate::environment::{Build, Role};
use crate::workspace::{BuildScript, Dependency};

/// Runs the scripts. The bundle is then as it is to be shipped.
pub(crate) fn run(build: &Build<'_>, dependencies: &[Dependency]) -> Result<(), Stop> {
    let workspace = &build.workspace;
    run_pending(build, dependencies)?;
    workspace.set_file_times(&workspace.bundle())?;
    Ok(workspace.pin(&workspace.developed())?)
}

/// Takes from the downloaded packages whatever code has written in them since their scripts ran.
pub(super) fn restore(build: &Build<'_>, dependencies: &[Dependency]) -> Result<(), Stop> {
    let mut is_intact = true;
    for dependency in dependencies {
        is_intact &= dependency.restore(&build.workspace)?;
    }
    if !is_intact {
        download::bring(build)?;
        run_pending(build, dependencies)?;
    }
    Ok(())
}

/// Runs each script that has not run yet, after those of the packages that it depends on.
fn run_pending(build: &Build<'_>, dependencies: &[Dependency]) -> Result<(), Stop> {
    let workspace = &build.workspace;
    let manifest = workspace.manifest()?;
    for name in manifest.closure(manifest.packages.iter().map(|package| package.name.as_str())) {
        let uuid = manifest.get(name).map(|package| &package.uuid);
        let Some(dependency) = dependencies.iter().find(|it| Some(&it.uuid) == uuid) else {
            continue;
        };
        let script = dependency.build_script(&workspace.bundle());
        let Some(script) = script.filter(|script| !script.has_run()) else { continue };
        // An earlier script may have written in this package.
        if !dependency.restore(workspace)? {
            download::bring(build)?;
        }
        let mut visible = script.own_dependencies();
        visible.extend(manifest.dependencies_of(name).into_iter().map(String::from));
        visible.push(name.into());
        run_one(build, &script, &visible)?;
        workspace.pin(&workspace.scratch_space(&dependency.uuid))?;
        workspace.pin(&script.package)?;
    }
    Ok(())
}

/// The script can load those of the manifest's packages that `visible` names.
fn run_one(build: &Build<'_>, script: &BuildScript, visible: &[String]) -> Result<(), Stop> {
    build.phase("build script");
    let project = build.workspace.project();
    let own_project = build.workspace.file("script-project");
    let packages = build.job.packages.iter().filter(|package| visible.contains(&package.name));
    let text = project_file(packages, &build.program_path(&project.join("Manifest.toml")).text());
    files::replace(&own_project.join("Project.toml"), text.as_bytes())?;

    let mut julia = build.julia(Role::Script, Backend::Native)?.on_baseline_cpu();
    julia.folder = script.folder();
    julia.command.arg(script.file()).env("JULIA_PROJECT", own_project);
    // The build's own project stays on the path for its preferences.
    let load_path = ["@".into(), project, "@stdlib".into()];
    julia.command.env("JULIA_LOAD_PATH", pkg::search_path(&load_path));
    julia.run()?.require_success(WHILE_LOADING)?;
    Ok(script.mark_as_run()?)
}

fn project_file<'a>(packages: impl Iterator<Item = &'a Package>, manifest: &str) -> String {
    let deps: Table = packages.map(|it| (it.name.clone(), Value::from(it.uuid.clone()))).collect();
    let mut project = Table::new();
    project.insert("manifest".into(), manifest.into());
    project.insert("deps".into(), deps.into());
    project.to_string()
}
