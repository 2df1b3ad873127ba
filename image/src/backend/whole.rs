//! For a whole image, Julia compiles all of Base and of the packages again.

use crate::bundle::Linked;
use crate::environment::Build;
use crate::phases::write::{Inputs, Written};
use crate::phases::{link, write};
use crate::plan::{Attempt, Halt};

pub(super) fn native(
    build: &Build<'_>,
    attempt: &Attempt,
    inputs: &Inputs<'_>,
) -> Result<Linked, Halt> {
    let parent = build.toolchain.stock_image();
    let Written { file, contents } = write::run(build, attempt, &parent, inputs)?;
    let image = link::whole(build, &file)?;
    Ok(Linked { backend: attempt.backend, image, contents })
}

pub(super) fn with_packagecompiler(
    build: &Build<'_>,
    attempt: &Attempt,
    inputs: &Inputs<'_>,
) -> Result<Linked, Halt> {
    let Written { file, contents } = write::with_packagecompiler(build, attempt, inputs)?;
    Ok(Linked { backend: attempt.backend, image: file, contents })
}
