//! The phases that each way of making an image goes through.

mod chained;
mod whole;

use jlkiln_matrix::config::Backend;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_runner::process::Stop;

use crate::bundle::Linked;
use crate::environment::{Build, recipe};
use crate::phases::precompile::Caches;
use crate::phases::trace::Trace;
use crate::phases::write::Inputs;
use crate::phases::{precompile, trace, write};
use crate::plan::{Attempt, Halt};
use crate::protocol::image::{Leak, LeakPolicy};
use crate::workspace::Dependency;

/// The standard libraries that an interactive sysimage holds, with their UUIDs.
const INTERACTIVE: [(&str, &str); 2] = [
    ("REPL", "3fa0cd96-eef1-5676-8a61-b3b8758bbffb"),
    ("Pkg", "44cfe95a-1eb2-52ea-b672-e2afdf69b78f"),
];

/// What one backend writes an image from. It serves every attempt with that backend.
pub(crate) struct Prepared {
    pub backend: Backend,
    packages: Vec<Package>,
    leaks: LeakPolicy,
    pub caches: Caches,
    pub trace: Trace,
}

pub(crate) fn prepare(
    build: &Build<'_>,
    attempt: &Attempt,
    dependencies: &[Dependency],
    leaks: LeakPolicy,
) -> Result<Prepared, Halt> {
    let backend = attempt.backend;
    if backend == Backend::Chained && leaks == LeakPolicy::Fail {
        // Whoever asks to fail on leaks means all that the packages have, and not only those that a
        // chained image compiles.
        write::leaks::require_none(build, &scan(build, dependencies, LeakPolicy::Report)?)?;
    }
    let packages = packages(build, backend);
    let caches = precompile::run(build, attempt, &packages)?;
    build.phase("trace");
    let trace = trace::run(build, backend, dependencies)?;
    Ok(Prepared { backend, packages, leaks, caches, trace })
}

pub(crate) fn finish(
    build: &Build<'_>,
    attempt: &Attempt,
    prepared: &Prepared,
) -> Result<Linked, Halt> {
    // There is no use in recording the image once one of its caches was not.
    recipe::recorded_caches(build, attempt, &prepared.caches.isolated)?;
    let inputs =
        Inputs { packages: &prepared.packages, trace: &prepared.trace, leaks: prepared.leaks };
    match attempt.backend {
        Backend::Chained => chained::make(build, attempt, inputs, &prepared.caches),
        Backend::Native => whole::native(build, attempt, &inputs),
        Backend::PackageCompiler => whole::with_packagecompiler(build, attempt, &inputs),
    }
}

/// The leaks that a whole image would have. No image is written.
pub(crate) fn scan(
    build: &Build<'_>,
    dependencies: &[Dependency],
    leaks: LeakPolicy,
) -> Result<Vec<Leak>, Stop> {
    build.phase("precompile");
    precompile::by_loading(build)?;
    let trace = trace::run(build, Backend::Native, dependencies)?;
    write::scan(
        build,
        &Inputs { packages: &packages(build, Backend::Native), trace: &trace, leaks },
    )
}

/// The packages that `backend` loads into the image.
fn packages(build: &Build<'_>, backend: Backend) -> Vec<Package> {
    let mut packages = build.job.roots.clone();
    if build.job.options.is_interactive(backend) {
        packages.extend(INTERACTIVE.map(|(name, uuid)| Package::named(name, uuid)));
    }
    packages
}
