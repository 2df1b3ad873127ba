//! Where two archives differ.

use std::collections::{BTreeMap, BTreeSet};

use jlkiln_dist::archive::{Content, Listing, list_folder};
use jlkiln_dist::files;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::record::Image;
use jlkiln_matrix::record::job::BuildJob;
use jlkiln_matrix::record::recipe::Original;
use jlkiln_matrix::{Digest, Finding};
use jlkiln_runner::job::{JobContext, JobFiles};
use jlkiln_runner::process::Stop;
use jlkiln_runner::{Context, Error, Result};
use jlkiln_triage::CauseId;

/// The entries of two archives, by what became of them.
#[derive(Default)]
pub struct Comparison {
    pub identical: usize,
    pub changed: Vec<String>,
    /// Those that only one of the two has.
    pub unmatched: Vec<String>,
}

type Contents = BTreeMap<String, Digest>;

impl Comparison {
    /// `files` must be able to get both archives.
    pub fn new(context: &Context, files: &JobFiles<'_>, archives: [&Archive; 2]) -> Result<Self> {
        let one = contents(context, files, archives[0])?;
        let other = contents(context, files, archives[1])?;
        let mut comparison = Self::default();
        for name in one.keys().chain(other.keys()).collect::<BTreeSet<_>>() {
            match one.get(name).zip(other.get(name)) {
                Some((then, now)) if then == now => comparison.identical += 1,
                Some(_) => comparison.changed.push(name.clone()),
                None => comparison.unmatched.push(name.clone()),
            }
        }
        Ok(comparison)
    }
}

fn contents(context: &Context, job_files: &JobFiles<'_>, archive: &Archive) -> Result<Contents> {
    let scratch = context.home.scratch()?;
    let folder = scratch.join("image");
    job_files.unpack_image(archive, &folder)?;
    let mut listing = Listing::new();
    list_folder(&mut listing, "", &folder)?;
    let digest = |content: &Content| match content {
        Content::File(file) => files::hash_file(file).map(|blob| blob.sha256),
        other => Ok(Digest::of(format!("{other:?}"))),
    };
    listing.into_iter().map(|(name, content)| Ok((name, digest(&content)?))).collect()
}

/// The finding for an `image` that was to have the bytes of `original`, and has others.
pub fn disagreement(original: &Original, image: &Image, comparison: &Comparison) -> Finding {
    let file = comparison.changed.iter().chain(&comparison.unmatched).min();
    let package = image.recipe.as_ref().and_then(|it| it.first_other_cache(&original.recipe));
    let mut message = String::from("The second build gave other bytes than the first.");
    message.extend(file.map(|file| format!(" The first file that differs is {file}.")));
    message.extend(package.map(|package| format!(" The cache of {package} differs.")));
    let digests = [&original.archive, &image.archive].map(|archive| archive.blob.sha256);
    let evidence = format!("first:  {}\nsecond: {}", digests[0], digests[1]);
    Finding {
        package: package.map(String::from),
        ..CauseId::BuildsDisagree.finding().saying(message).with_evidence(&evidence)
    }
}

/// A second opinion fails unless its `image` has the bytes of the first.
pub fn require_agreement(
    job_context: JobContext<'_>,
    job: &BuildJob,
    image: &Image,
) -> Result<(), Stop> {
    let Some(original) = &job.repeats else { return Ok(()) };
    if !job.options.second_opinion || original.archive == image.archive {
        return Ok(());
    }
    let JobContext { context, files, .. } = job_context;
    let comparison = match Comparison::new(context, files, [&original.archive, &image.archive]) {
        // The first may not even be an archive.
        Err(Error::Store(jlkiln_dist::Error::Refused(_))) => Comparison::default(),
        other => other?,
    };
    Err(Stop::failed(disagreement(original, image, &comparison)))
}
