//! Linking what the image process wrote.

mod donors;
mod heap;

use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_layout::Layout;
use jlkiln_runner::process::Stop;
use jlkiln_runner::{Error, Result};
use jlkiln_triage::CauseId;

pub(crate) use self::donors::FOLDER as DONOR_FOLDER;
use super::{probe, require_chain_step};
use crate::environment::{Build, Process};
use crate::plan::{Halt, NotChained};
use crate::protocol::image::Donor;
use crate::{linker, programs};

/// Where a build's image lies once it is linked.
pub(crate) fn image_file(build: &Build<'_>) -> PathBuf {
    build.workspace.file(&format!("sys{}", std::env::consts::DLL_SUFFIX))
}

/// Links a whole image.
pub(crate) fn whole(build: &Build<'_>, objects: &Path) -> Result<PathBuf, Stop> {
    build.phase("link");
    link_image(build, objects, |inputs, image| {
        let mut lld = library(build, image)?;
        add_objects(&mut lld, inputs);
        // A trimmed image has no debug information for the stub to correct.
        if !build.job.options.trim && !programs::STUB.is_empty() {
            lld.command.arg(write_stub(build)?);
        }
        linker::run(&lld)
    })
}

/// Links the new code with the stub, and puts the donors beside it.
pub(crate) fn chained(
    build: &Build<'_>,
    objects: &Path,
    donors: &[Donor],
) -> Result<PathBuf, Halt> {
    build.phase("link");
    for donor in donors {
        donors::copy(donor, &build.local_path(&donor.file), &build.workspace.scratch())?;
    }
    link_image(build, objects, |inputs, image| {
        let mut lld = with_stub(build, "jlkiln_attach_donors", image)?;
        add_objects(&mut lld, inputs);
        Ok(require_chain_step(&lld.run()?, NotChained::NotLinked)?)
    })
}

/// Has `link` make the image, with a prelinked heap if that starts. It then removes `objects`, which
/// are as large.
fn link_image<Fault: From<Error>>(
    build: &Build<'_>,
    objects: &Path,
    link: impl Fn(&[PathBuf], &Path) -> Result<(), Fault>,
) -> Result<PathBuf, Fault> {
    let image = image_file(build);
    let link_plainly = || link(&[objects.into()], &image);
    match layout_to_prelink(build) {
        None => link_plainly()?,
        Some(layout) => {
            let folder = build.workspace.file("prelinked");
            let obstacle = match heap::prelink(objects, layout, &folder) {
                Err(obstacle) => Some(obstacle.to_string()),
                Ok(inputs) if link(&inputs, &image).is_err() => Some("it cannot be linked".into()),
                Ok(_) => (!probe::heap_works(build, &image)?).then(|| "it fails its probe".into()),
            };
            files::remove_tree(&folder).map_err(Error::from)?;
            if let Some(obstacle) = obstacle {
                link_plainly()?;
                warn_of_plain_heap(build, &image, &obstacle)?;
            }
        }
    }
    fs::remove_file(objects).map_err(Error::from)?;
    Ok(image)
}

/// A trimmed image's heap is too small to gain from it.
fn layout_to_prelink(build: &Build<'_>) -> Option<&'static Layout> {
    let options = &build.job.options;
    let is_wanted = options.prelink && !options.trim && !programs::HEAP.is_empty();
    build.layout().filter(|_| is_wanted && build.toolchain.series().can_prelink)
}

/// If the plain image fails too, prelinking was not at fault, and a later phase says what is.
fn warn_of_plain_heap(build: &Build<'_>, image: &Path, obstacle: &str) -> Result<()> {
    if probe::heap_works(build, image)? {
        let message = format!("The image is not prelinked, because {obstacle}.");
        build.log.add_warning(CauseId::CannotPrelink.finding().saying(message).into_warning());
    }
    Ok(())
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

fn add_objects(lld: &mut Process<'_>, inputs: &[PathBuf]) {
    lld.command.arg("--whole-archive").args(inputs).arg("--no-whole-archive");
}

fn write_stub(build: &Build<'_>) -> Result<PathBuf> {
    let stub = build.workspace.file("stub.o");
    fs::write(&stub, programs::STUB)?;
    Ok(stub)
}
