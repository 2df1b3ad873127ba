//! The route of `jlkiln build`: one image of each artifact for this machine, unpacked in a folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::client::install;
use jlkiln_dist::files::{self, RealPath};
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::order::one_machine::Wish;
use jlkiln_matrix::plan::{Cell, Plan};
use jlkiln_matrix::record::Bundle;
use jlkiln_matrix::{Status, config};
use jlkiln_runner::host::tree;
use jlkiln_runner::{Context, Error, Result, toolchain};

use super::local::{self, LocalRequest};
use super::{JobSummary, RunSummary, Staging};
use crate::install::outputs;

/// In an image's folder. It lists the files that jlkiln has put there.
const FILE_LIST: &str = "jlkiln-files.json";

/// An image that lies unpacked in the user's folder.
pub struct Delivered {
    pub folder: PathBuf,
    pub bundle: Bundle,
    /// The prefix of a sysimage's own Julia.
    pub julia: Option<PathBuf>,
    /// Why its check did not run, if it did not.
    pub unchecked: Option<String>,
}

/// Leaves each image that passes in `output/NAME`. An earlier image there stays until then.
pub fn run(
    context: &Context,
    request: LocalRequest<'_>,
    wish: &Wish,
    output: &Path,
) -> Result<(RunSummary, Vec<Delivered>)> {
    let machine = &request.hosts[0].machine;
    let plan = Plan::for_one_machine(&request.project.config, request.artifacts, wish, machine)
        .map_err(|error| Error::Usage(format!("{}: {error}", config::FILE_NAME)))?;
    let planned =
        || plan.checks.iter().map(|it| &it.cell).chain(plan.skipped.iter().map(|it| &it.cell));
    if let Some(name) =
        request.artifacts.iter().find(|it| planned().all(|cell| cell.artifact != **it))
    {
        let fault =
            format!("`matrix.exclude` leaves no cell of `{name}`. Name another in `--artifact`.");
        return Err(Error::Usage(fault));
    }
    let output = writable_folder(output)?;
    request.artifacts.iter().try_for_each(|name| require_room(&output.join(name)))?;

    let staging = Staging::temporary(context, None)?;
    let summary = local::run_into(context, request, &plan, &staging)?;
    let mut delivered = Vec::new();
    for check in summary.checks.iter().filter(|check| is_deliverable(check, &summary)) {
        let build = summary.builds.iter().find(|build| build.subject == check.subject.target());
        let record = build.and_then(|build| build.record).map(|digest| staging.record(digest));
        let Some(image) = record.transpose()?.and_then(|record| record.image) else { continue };
        let folder = output.join(&check.subject.artifact);
        unpack(context, &staging, &image.archive, &folder)?;
        let bundle = install::read_bundle(&folder)?;
        let julia = match bundle.kind.carries_julia() {
            true => None,
            false => Some(toolchain::obtain_for(context, &bundle)?.prefix),
        };
        delivered.push(Delivered { folder, bundle, julia, unchecked: check.reason.clone() });
    }
    Ok((summary, delivered))
}

/// A machine with no GPU cannot check an image that needs one, and may still build it for another.
fn is_deliverable(check: &JobSummary<Cell>, summary: &RunSummary) -> bool {
    match check.status {
        Status::Pass => true,
        Status::Untested => check.subject.needs_gpu() && summary.errors.is_empty(),
        _ => false,
    }
}

/// A folder that cannot be written is found before the build, and not after it.
fn writable_folder(folder: &Path) -> Result<PathBuf> {
    let writable = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    writable.and_then(|_| folder.real_path()).map_err(|error| {
        Error::Usage(format!(
            "cannot write to {}: {error}. Name another `--output`.",
            folder.display()
        ))
    })
}

/// Fails if `folder` has any file that jlkiln did not put there.
fn require_room(folder: &Path) -> Result<()> {
    let list = fs::read(folder.join(FILE_LIST)).unwrap_or_default();
    let mut own: BTreeSet<String> = serde_json::from_slice(&list).unwrap_or_default();
    own.insert(FILE_LIST.into());
    let foreign = match folder.symlink_metadata() {
        Ok(entry) if !entry.is_dir() => Some(folder.into()),
        _ => files_in(folder).difference(&own).next().map(|file| folder.join(file)),
    };
    foreign.map_or(Ok(()), |file| {
        Err(Error::Usage(format!(
            "{} is not jlkiln's, and a new image would replace it. \
             Move it away, or name another `--output`.",
            file.display()
        )))
    })
}

fn files_in(folder: &Path) -> BTreeSet<String> {
    let name = |file: &Path| files::with_slashes(file.strip_prefix(folder).unwrap_or(file));
    tree::files_under(folder).map(|file| name(file.path())).collect()
}

fn unpack(
    context: &Context,
    staging: &Staging<'_>,
    archive: &Archive,
    folder: &Path,
) -> Result<()> {
    context.start("Unpacking", format_args!("into {}", folder.display()));
    let _lock = outputs::note(context, folder)?;
    let [new, old] = ["jlkiln-new", "jlkiln-old"].map(|ending| folder.with_added_extension(ending));
    files::remove_tree(&new)?;
    files::remove_tree(&old)?;
    staging.job_files(context)?.unpack_image(archive, &new)?;
    fs::write(new.join(FILE_LIST), serde_json::to_vec(&files_in(&new)).expect("plain data"))?;
    require_room(folder)?;
    files::optional(fs::rename(folder, &old))?;
    files::rename(&new, folder)?;
    Ok(files::remove_tree(&old)?)
}
