//! The packages' `deps/build.jl`.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_matrix::project::{Package, parse_table};
use toml::{Table, Value};

use super::compile::{Compiler, PRECOMPILE_FALLBACK};
use crate::Result;
use crate::julia::pkg;
use crate::julia::process::Stop;
use crate::project::environment::dependencies_of;

pub(super) struct BuildScript {
    /// The package's own folder.
    package: PathBuf,
}

impl BuildScript {
    pub fn of(package: PathBuf) -> Option<Self> {
        Some(Self { package }).filter(|script| script.file().exists())
    }

    fn folder(&self) -> PathBuf {
        self.package.join("deps")
    }

    fn file(&self) -> PathBuf {
        self.folder().join("build.jl")
    }

    fn mark(&self) -> PathBuf {
        self.folder().join(".jlkiln-built")
    }

    pub fn has_run(&self) -> bool {
        self.mark().exists()
    }

    pub fn mark_as_not_run(&self) -> io::Result<()> {
        files::optional(fs::remove_file(self.mark())).map(drop)
    }

    /// The names in `deps/Project.toml`, and under `build` in the package's `[targets]`.
    fn own_dependencies(&self) -> Vec<String> {
        let read = |file: PathBuf| parse_table(&fs::read_to_string(file).ok()?).ok();
        let listed = read(self.folder().join("Project.toml"))
            .and_then(|project| project.get("deps")?.clone().try_into::<Table>().ok());
        let target = read(self.package.join("Project.toml"))
            .and_then(|project| project.get("targets")?.get("build")?.clone().try_into().ok());
        let mut names: Vec<String> = target.unwrap_or_default();
        names.extend(listed.into_iter().flatten().map(|(name, _)| name));
        names
    }
}

/// Runs each script that has not run yet, after those of the packages that it depends on.
pub(super) fn run_all(compiler: &mut Compiler<'_>) -> Result<(), Stop> {
    let manifest = compiler.workspace.manifest()?;
    let (job, workspace) = (compiler.job, compiler.workspace);
    let mut seen = BTreeSet::new();
    let mut order = Vec::new();
    for package in &job.packages {
        add_after_dependencies(&manifest, &package.name, &mut seen, &mut order);
    }
    for name in order {
        let Some(package) = job.packages.iter().find(|it| it.name == name) else { continue };
        let dependency = compiler.dependencies.iter().find(|it| it.uuid == package.uuid).cloned();
        let Some(dependency) = dependency else { continue };
        let script = dependency.build_script(&workspace.bundle());
        let Some(script) = script.filter(|script| !script.has_run()) else { continue };
        // An earlier script may have written in this package.
        if !dependency.restore(workspace)? {
            compiler.bring_again()?;
        }
        let mut visible = script.own_dependencies();
        visible.extend(dependencies_of(&manifest, name).into_iter().map(String::from));
        visible.push(name.into());
        run(compiler, &script, &visible)?;
        workspace.pin(&workspace.scratch_space(&package.uuid))?;
        workspace.pin(&script.package)?;
    }
    Ok(())
}

fn add_after_dependencies<'a>(
    manifest: &'a Table,
    name: &'a str,
    seen: &mut BTreeSet<&'a str>,
    order: &mut Vec<&'a str>,
) {
    if seen.insert(name) {
        for dependency in dependencies_of(manifest, name) {
            add_after_dependencies(manifest, dependency, seen, order);
        }
        order.push(name);
    }
}

/// The script can load those of the manifest's packages that `visible` names.
fn run(compiler: &mut Compiler<'_>, script: &BuildScript, visible: &[String]) -> Result<(), Stop> {
    compiler.phase("build script");
    let project = compiler.workspace.bundle().join("project");
    let own_project = compiler.file("script-project");
    let packages = compiler.job.packages.iter().filter(|package| visible.contains(&package.name));
    let text = project_file(packages, &compiler.build_root().join("project").join("Manifest.toml"));
    files::replace(&own_project.join("Project.toml"), text.as_bytes())?;

    let mut julia = compiler.julia_without_package_images();
    if compiler.reproduction.is_some() {
        // It has the build's own depot, where every cache must be a reproducible one.
        julia.arg("--compiled-modules=existing");
    }
    julia.args(["-C", compiler.job.options.cpu_baseline()]).arg(script.file());
    // The build's own project stays on the path for its preferences.
    julia.env("JULIA_LOAD_PATH", pkg::search_path(&["@".into(), project, "@stdlib".into()]));
    julia.env("JULIA_PROJECT", own_project);
    compiler.run(&julia, &script.folder())?.require_success(PRECOMPILE_FALLBACK)?;
    Ok(fs::write(script.mark(), "")?)
}

fn project_file<'a>(packages: impl Iterator<Item = &'a Package>, manifest: &Path) -> String {
    let deps: Table = packages.map(|it| (it.name.clone(), Value::from(it.uuid.clone()))).collect();
    let mut project = Table::new();
    project.insert("manifest".into(), manifest.to_string_lossy().as_ref().into());
    project.insert("deps".into(), deps.into());
    project.to_string()
}
