//! A chained image borrows the machine code of Julia's own sysimage and of each package image, and
//! compiles only what is new. `julia/src/chained` has its Julia, and `embedded/stub` its start-up.

use crate::bundle::Linked;
use crate::environment::Build;
use crate::phases::precompile::Caches;
use crate::phases::write::{Inputs, Written};
use crate::phases::{kernels, link, probe, write};
use crate::plan::{Attempt, Halt};

pub(super) fn make(
    build: &Build<'_>,
    attempt: &Attempt,
    inputs: Inputs<'_>,
    caches: &Caches,
) -> Result<Linked, Halt> {
    let mut packages = inputs.packages.to_vec();
    packages.extend(caches.recompiled.clone());
    // The kernels come last: they are shipped only if they were inferred with every other package.
    packages.extend(kernels::run(build, attempt, &packages, inputs.trace)?);
    let inputs = Inputs { packages: &packages, ..inputs };
    let parent = link::chain_parent(build)?;
    let Written { file, contents } = write::run(build, attempt, &parent, &inputs)?;
    let image = link::chained(build, &file, &contents.donors)?;
    probe::chain(build, &image)?;
    Ok(Linked { backend: attempt.backend, image, contents })
}
