//! Building a published record again, from nothing but what the store holds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use jlkiln_dist::archive::{Content, Listing, list_folder};
use jlkiln_dist::client::Client;
use jlkiln_dist::files;
use jlkiln_dist::index::BuildEntry;
use jlkiln_dist::store::layout;
use jlkiln_matrix::config::CheckOptions;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::job::{CheckJob, Job};
use jlkiln_matrix::record::Bundle;
use jlkiln_matrix::{Digest, Finding, Status};
use serde::Serialize;

use crate::project::Project;
use crate::project::sources::Sources;
use crate::staging::Staging;
use crate::{Context, Error, Result, drivers, jobs, probe};

#[derive(Debug, Serialize)]
pub struct Report {
    /// The build that was repeated.
    pub record: Digest,
    pub build: Status,
    /// `untested` if no published check is for a machine like this one, or an app's input files are not at hand.
    pub check: Status,
    pub identical_files: usize,
    /// Julia writes another image each time, even from the same inputs. These files depend on that, or on the builder.
    pub expected_differences: Vec<String>,
    pub differences: Vec<String>,
    pub findings: Vec<Finding>,
}

fn find<'a>(client: &'a Client<'_>, what: &str) -> Result<&'a BuildEntry> {
    let named = |digest: Digest| digest.is_named_by(what);
    let checked = client.index.verdicts.iter().find(|verdict| verdict.check.is_some_and(|check| named(check.record)));
    let found = client.index.builds.iter().rev().find(|build| {
        let Some(download) = &build.download else { return false };
        let by_digest = named(build.record)
            || named(download.archive.sha256)
            || checked.is_some_and(|v| v.build == Some(build.record));
        build.target.platform == probe::PLATFORM && (by_digest || build.target.artifact == what)
    });
    found.ok_or_else(|| Error::Usage(format!("`{what}` names no image for this platform. See `jlkiln status --json`.")))
}

pub fn reproduce(context: &Context, client: &Client<'_>, what: &str) -> Result<Report> {
    let entry = find(client, what)?;
    let staging = Staging::temporary(context, Some(client.store))?;
    let host = &probe::host();
    let original = staging.record(entry.record)?;
    let (Job::Build(mut job), Some(published)) = (original.job, original.image) else {
        return Err(Error::Refused(format!("{} is not the record of an image.", entry.record)));
    };
    job.fresh = true;
    let built = jobs::run(context, Job::Build(job), &staging, host)?;
    let mut report = Report {
        record: entry.record,
        build: built.record.status,
        check: Status::Untested,
        identical_files: 0,
        expected_differences: Vec::new(),
        differences: Vec::new(),
        findings: built.record.findings,
    };
    let Some(image) = built.record.image else { return Ok(report) };
    let checks = client.index.verdicts.iter().rev().filter(|verdict| verdict.build == Some(entry.record));
    if let Some(check) =
        checks.filter(|verdict| host.machine.mismatch(&verdict.cell).is_none()).find_map(|verdict| verdict.check)
        && let Job::Check(job) = staging.record(check.record)?.job
        && let Some(job) = with_files(context, &staging, *job)?
    {
        let job = CheckJob { build: built.digest, archive: image.archive.clone(), checker: drivers::digest(), ..job };
        let checked = jobs::run(context, Job::Check(Box::new(job)), &staging, host)?.record;
        report.check = checked.status;
        report.findings.extend(checked.findings);
    }
    let (then, now) = (contents(&staging, &published.archive)?, contents(&staging, &image.archive)?);
    for name in then.keys().chain(now.keys()).collect::<BTreeSet<_>>() {
        let is_expected = (probe::PLATFORM.is_part_of_image(name) || name == Bundle::FILE_NAME)
            && then.contains_key(name) == now.contains_key(name);
        match then.get(name) == now.get(name) {
            true => report.identical_files += 1,
            false if is_expected => report.expected_differences.push(name.clone()),
            false => report.differences.push(name.clone()),
        }
    }
    Ok(report)
}

/// A check's files are never published. They come from the project in this folder if it has the same ones,
/// and failing that, a sysimage gets the default smoke test.
fn with_files(context: &Context, staging: &Staging<'_>, job: CheckJob) -> Result<Option<CheckJob>> {
    let options = &job.options;
    let own = Project::open(Path::new("."))
        .and_then(|project| Sources::new(context, &project)?.for_check(options.smoke.as_deref(), &options.args));
    let own = own.and_then(|listing| staging.put_archive(&listing, layout::source)).ok();
    let none = staging.put_archive(&Listing::new(), layout::source)?;
    Ok(match own.into_iter().chain([none.clone()]).find(|files| files.tree_sha1 == job.files.tree_sha1) {
        Some(files) => Some(CheckJob { files, ..job }),
        None if options.smoke.is_some() => {
            let options = CheckOptions { smoke: None, args: Vec::new(), expect: None, ..job.options };
            Some(CheckJob { files: none, options, ..job })
        }
        None => None,
    })
}

/// The digest of each entry in an archive.
fn contents(staging: &Staging<'_>, archive: &Archive) -> Result<BTreeMap<String, Digest>> {
    let (folder, mut listing) = (staging.scratch.join(&files::random_id()), Listing::new());
    staging.unpack(layout::archive, archive, &folder)?;
    list_folder(&mut listing, "", &folder)?;
    let digest = |content: &Content| match content {
        Content::File(file) => files::hash_file(file).map(|blob| blob.sha256),
        other => Ok(Digest::of(format!("{other:?}"))),
    };
    listing.into_iter().map(|(name, content)| Ok((name, digest(&content)?))).collect()
}
