//! Linking what the image process wrote.

mod donors;

use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_runner::Result;
use jlkiln_runner::process::Stop;

pub(crate) use self::donors::FOLDER as DONOR_FOLDER;
use super::require_chain_step;
use crate::environment::{Build, Process};
use crate::plan::{Halt, NotChained};
use crate::protocol::image::Donor;
use crate::{linker, programs};

/// Where a build's image lies once it is linked.
pub(crate) fn image_file(build: &Build<'_>) -> PathBuf {
    build.workspace.file(&format!("sys{}", std::env::consts::DLL_SUFFIX))
}

/// Links a whole image, and removes its `objects`, which are as large.
pub(crate) fn whole(build: &Build<'_>, objects: &Path) -> Result<PathBuf, Stop> {
    build.phase("link");
    let image = image_file(build);
    let mut lld = library(build, &image)?;
    add_objects(&mut lld, objects);
    // A trimmed image has no debug information for the stub to correct.
    if !build.job.options.trim && !programs::STUB.is_empty() {
        lld.command.arg(write_stub(build)?);
    }
    linker::run(&lld)?;
    fs::remove_file(objects)?;
    Ok(image)
}

/// Links the new code with the stub, and puts the donors beside it.
pub(crate) fn chained(
    build: &Build<'_>,
    objects: &Path,
    donors: &[Donor],
) -> Result<PathBuf, Halt> {
    build.phase("link");
    let image = image_file(build);
    let mut lld = with_stub(build, "jlkiln_attach_donors", &image)?;
    add_objects(&mut lld, objects);
    require_chain_step(&lld.run()?, NotChained::NotLinked)?;
    fs::remove_file(objects)?;
    for donor in donors {
        donors::copy(donor, &build.local_path(&donor.file), &build.workspace.scratch())?;
    }
    Ok(image)
}

/// The image that the writer of a chained one starts from. Some series would otherwise ignore the
/// donors' machine code while they write.
pub(crate) fn chain_parent(build: &Build<'_>) -> Result<PathBuf, Halt> {
    let stock = build.toolchain.stock_image();
    if build.layout().is_none_or(|layout| layout.incremental_option.is_none()) {
        return Ok(stock);
    }
    let parent = build.workspace.file("parent.so");
    let mut lld = with_stub(build, "jlkiln_keep_machine_code", &parent)?;
    lld.command.arg(stock);
    require_chain_step(&lld.run()?, NotChained::StubNotLinked)?;
    Ok(parent)
}

fn library<'a>(build: &'a Build<'_>, output: &Path) -> Result<Process<'a>> {
    let mut lld = linker::lld(build)?;
    lld.command.args(["-shared", "-ljulia", "-ljulia-internal", "-o"]).arg(output);
    Ok(lld)
}

/// Links a library that runs the stub's function `initialiser` when it is opened.
fn with_stub<'a>(build: &'a Build<'_>, initialiser: &str, output: &Path) -> Result<Process<'a>> {
    let mut lld = library(build, output)?;
    // Every donor exports the same names as the image, and the stub must get the image's own.
    lld.command.args(["-Bsymbolic", "-init", initialiser]).arg(write_stub(build)?);
    Ok(lld)
}

fn add_objects(lld: &mut Process<'_>, objects: &Path) {
    lld.command.arg("--whole-archive").arg(objects).arg("--no-whole-archive");
}

fn write_stub(build: &Build<'_>) -> Result<PathBuf> {
    let stub = build.workspace.file("stub.o");
    fs::write(&stub, programs::STUB)?;
    Ok(stub)
}
