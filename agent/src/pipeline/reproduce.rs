//! Building a published record again, from nothing but what the store holds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use jlkiln_dist::archive::{Content, Listing, list_folder};
use jlkiln_dist::client::Client;
use jlkiln_dist::files;
use jlkiln_dist::index::BuildEntry;
use jlkiln_matrix::config::CheckOptions;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::job::{CheckJob, Job};
use jlkiln_matrix::record::Bundle;
use jlkiln_matrix::{Digest, Finding, Status};
use serde::Serialize;

use super::Staging;
use super::execute::{Assignment, Executor};
use crate::julia::drivers;
use crate::project::Project;
use crate::project::sources::Sources;
use crate::{Context, Error, Result, host};

#[derive(Debug, Serialize)]
pub struct Report {
    /// The build that was repeated.
    pub record: Digest,
    pub build: Status,
    /// `untested` if no published check is for a machine like this one, or an app's input files are
    /// not at hand.
    pub check: Status,
    pub identical_files: usize,
    /// Julia writes another image each time, even from the same inputs. These files depend on that,
    /// or on the builder.
    pub expected_differences: Vec<String>,
    pub differences: Vec<String>,
    pub findings: Vec<Finding>,
}

fn find<'a>(client: &'a Client<'_>, what: &str) -> Result<&'a BuildEntry> {
    let named = |digest: Digest| digest.is_named_by(what);
    let checked = client
        .index
        .verdicts
        .iter()
        .find(|verdict| verdict.check.is_some_and(|check| named(check.record)));
    let found = client.index.builds.iter().rev().find(|build| {
        let Some(download) = &build.download else { return false };
        let by_digest = named(build.record)
            || named(download.archive.sha256)
            || checked.is_some_and(|v| v.build == Some(build.record));
        build.target.platform == host::PLATFORM && (by_digest || build.target.artifact == what)
    });
    found.ok_or_else(|| {
        Error::Usage(format!(
            "`{what}` names no image for this platform. See `jlkiln status --json`."
        ))
    })
}

pub fn reproduce(context: &Context, client: &Client<'_>, what: &str) -> Result<Report> {
    let entry = find(client, what)?;
    let staging = Staging::temporary(context, Some(client.store))?;
    let executor = Executor { context, staging: &staging, host: &host::host() };
    let original = staging.record(entry.record)?;
    let (Job::Build(mut job), Some(published)) = (original.job, original.image) else {
        return Err(Error::Refused(format!("{} is not the record of an image.", entry.record)));
    };
    job.fresh = true;
    if published.gpu_trace.is_some() {
        // The trace is an input, so the workload does not run again.
        job.earlier_trace = published.gpu_trace;
        job.gpu_cells.clear();
    }
    let built = executor.execute_anew(&assignment(Job::Build(job)))?;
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
    if let Some(job) = published_check(&executor, client, entry.record)? {
        let job = CheckJob { build: built.digest, archive: image.archive.clone(), ..job };
        let checked = executor.execute_anew(&assignment(Job::Check(Box::new(job))))?;
        report.check = checked.record.status;
        report.findings.extend(checked.record.findings);
    }
    let then = contents(context, &staging, &published.archive)?;
    let now = contents(context, &staging, &image.archive)?;
    report.compare(&then, &now);
    Ok(report)
}

/// The project may be in the current folder, and the check must not lean on it.
fn assignment(job: Job) -> Assignment {
    let project = Project::open(Path::new("."));
    let source_folders = project.into_iter().map(|project| project.folder.path).collect();
    Assignment { job: job.with_jlkiln(drivers::digest()), earlier_pass: None, source_folders }
}

/// The newest check of `build` that this machine can repeat.
fn published_check(
    executor: &Executor<'_>,
    client: &Client<'_>,
    build: Digest,
) -> Result<Option<CheckJob>> {
    let verdicts = client.index.verdicts.iter().rev();
    let check = verdicts
        .filter(|verdict| verdict.build == Some(build))
        .filter(|verdict| executor.host.machine.mismatch(&verdict.cell).is_none())
        .find_map(|verdict| verdict.check);
    let Some(check) = check else { return Ok(None) };
    match executor.staging.record(check.record)?.job {
        Job::Check(job) => with_files(executor.context, executor.staging, *job),
        Job::Build(_) => Ok(None),
    }
}

impl Report {
    fn compare(&mut self, then: &BTreeMap<String, Digest>, now: &BTreeMap<String, Digest>) {
        let names: BTreeSet<&String> = then.keys().chain(now.keys()).collect();
        for name in names {
            let is_in_both = then.contains_key(name) && now.contains_key(name);
            let may_differ = host::PLATFORM.is_part_of_image(name) || name == Bundle::FILE_NAME;
            if then.get(name) == now.get(name) {
                self.identical_files += 1;
            } else if is_in_both && may_differ {
                self.expected_differences.push(name.clone());
            } else {
                self.differences.push(name.clone());
            }
        }
    }
}

/// A check's files are never published. They come from the project in this folder if it has the
/// same ones, and failing that, a sysimage gets the default smoke test.
fn with_files(context: &Context, staging: &Staging<'_>, job: CheckJob) -> Result<Option<CheckJob>> {
    let options = &job.options;
    let own = Project::open(Path::new(".")).and_then(|project| {
        Sources::new(context, &project)?.for_check(options.smoke.as_deref(), &options.args)
    });
    let own = own.and_then(|listing| staging.put_source(&listing)).ok();
    let none = staging.put_source(&Listing::new())?;
    Ok(
        match own
            .into_iter()
            .chain([none.clone()])
            .find(|files| files.tree_sha1 == job.files.tree_sha1)
        {
            Some(files) => Some(CheckJob { files, ..job }),
            None if options.smoke.is_some() => {
                let options =
                    CheckOptions { smoke: None, args: Vec::new(), expect: None, ..job.options };
                Some(CheckJob { files: none, options, ..job })
            }
            None => None,
        },
    )
}

/// The digest of each entry in an archive.
fn contents(
    context: &Context,
    staging: &Staging<'_>,
    archive: &Archive,
) -> Result<BTreeMap<String, Digest>> {
    let folder = staging.scratch.join(&files::random_id());
    staging.job_files(context)?.unpack_image(archive, &folder)?;
    let mut listing = Listing::new();
    list_folder(&mut listing, "", &folder)?;
    let digest = |content: &Content| match content {
        Content::File(file) => files::hash_file(file).map(|blob| blob.sha256),
        other => Ok(Digest::of(format!("{other:?}"))),
    };
    listing.into_iter().map(|(name, content)| Ok((name, digest(&content)?))).collect()
}
