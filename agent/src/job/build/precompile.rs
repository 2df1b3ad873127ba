//! Making the packages' caches before anything loads them. `julia/precompile` has the drivers.

use std::path::PathBuf;
use std::process::Command;

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_layout::Layout;
use jlkiln_matrix::project::Package;
use jlkiln_matrix::reproducible::Cache;
use jlkiln_supervise::Ending;
use serde::Deserialize;
use serde_json::json;

use super::compile::{Compiler, INTERPRET};
use super::reproducible;
use super::reproducible::conditions::{self, Given};
use crate::julia::process::{Step, Stop};
use crate::{Result, host};

/// In a reproducible build, each precompile process has a folder in this one.
pub(super) const UNITS_FOLDER: &str = "units";
/// What one precompile process of a large package may need.
const MEMORY: u64 = 3 << 29;
/// Dependencies often form a line, and then only threads can keep the other cores busy.
const THREADS: usize = 4;

#[derive(Deserialize)]
pub(super) struct Reply {
    /// How this Julia is not as the layout says.
    pub obstacle: Option<String>,
    #[serde(default)]
    caches: Vec<CacheFile>,
}

#[derive(Deserialize)]
struct CacheFile {
    package: String,
    uuid: String,
    file: PathBuf,
}

/// Has `julia` precompile `packages`, once it has been checked against `layout`.
pub(super) fn run(
    compiler: &mut Compiler<'_>,
    mut julia: Command,
    packages: &[Package],
    layout: Option<&Layout>,
) -> Result<(Step, Option<Reply>), Stop> {
    let affordable = (compiler.host.free_memory() / MEMORY) as usize;
    let processes = host::cores().min(affordable).max(1);
    let threads = compiler.image_threads().min(THREADS);
    let may_fall_back = compiler.reproduction.is_some() && !reproducible::is_required(compiler.job);
    let mut request = json!({ "layout": layout, "packages": packages, "processes": processes });
    if let Some(reproduction) = &mut compiler.reproduction {
        // An earlier backend may have given up, with caches of its own.
        reproduction.doubt = None;
        request["isolation"] = json!({
            "folder": compiler.file(UNITS_FOLDER),
            "seeds": compiler.workspace.cache_keys(),
            "image_depot": compiler.image_depot(),
            "conditions": Given::of(compiler.job),
            "ordinary_variables": may_fall_back.then(|| compiler.ordinary_variables(threads)),
        });
    }
    let exchange = compiler.exchange(&request)?;
    julia.args([INTERPRET, "-C", compiler.job.options.cpu_baseline()]);
    julia.arg(compiler.driver("precompile/driver.jl"));
    julia.env("JLKILN_REQUEST", &exchange.request);
    compiler.set_threads(&mut julia, THREADS, threads);
    let sandbox = compiler.writer_sandbox("")?;
    let mut run_driver = || {
        files::remove_tree(&compiler.image_depot())?;
        compiler.run_in(&sandbox, &julia, &compiler.project_folder())
    };
    let mut step = run_driver()?;
    // The driver keeps the caches that it has made, and knows which package it was at.
    if may_fall_back && step.report.ending == Ending::Idle {
        step = run_driver()?;
    }

    let reply: Option<Reply> = exchange.reply()?;
    if let Some(reply) = reply.as_ref().filter(|_| compiler.is_repeatable()) {
        note_caches(compiler, &reply.caches)?;
    }
    Ok((step, reply))
}

/// Puts each cache in the recipe, with the conditions that lie beside it.
fn note_caches(compiler: &mut Compiler<'_>, made: &[CacheFile]) -> Result<(), Stop> {
    let mut caches = Vec::new();
    for CacheFile { package, uuid, file } in made {
        let file = compiler.sandbox.aliases.outside(file);
        let text = files::optional(fs::read_to_string(file.with_extension("conditions")))?;
        match conditions::parse(package, &text.unwrap_or_default()) {
            Err(reason) => return compiler.give_up_repeating(reason),
            Ok(conditions) => caches.push(Cache {
                package: package.clone(),
                uuid: Some(uuid.clone()),
                conditions: Some(conditions),
                sha256: files::hash_file(&file)?.sha256,
            }),
        }
    }
    compiler.reproduction.get_or_insert_default().caches = caches;
    Ok(())
}
