//! Building a published record again, from nothing but what the store holds.

use std::path::Path;

use jlkiln_dist::archive::Listing;
use jlkiln_dist::client::Client;
use jlkiln_dist::index::BuildEntry;
use jlkiln_image::compare::{Comparison, disagreement};
use jlkiln_image::programs;
use jlkiln_matrix::config::{CheckOptions, Reproducible};
use jlkiln_matrix::record::Bundle;
use jlkiln_matrix::record::job::{BuildJob, CheckJob, Job};
use jlkiln_matrix::{Digest, Finding, Status};
use jlkiln_runner::{Context, Error, Result, host};
use serde::Serialize;

use super::Staging;
use super::execute::{Assignment, Executor};
use crate::project::Project;
use crate::project::sources::{self, Sources};

#[derive(Debug, Serialize)]
pub struct Report {
    /// The build that was repeated.
    pub record: Digest,
    pub build: Status,
    /// `untested` if no published check is for a machine like this one, or an app's input files are
    /// not at hand.
    pub check: Status,
    pub identical_files: usize,
    /// Whether the archive has the published digest. `None` for an image that is not reproducible.
    pub identical: Option<bool>,
    /// Unless it is reproducible, Julia writes another image each time. These files depend on that,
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
    let original = staging.stored_record(entry.record)?;
    let (Some(job), Some(published)) = (original.record.build_job(), &original.record.image) else {
        return Err(Error::Refused(format!("{} is not the record of an image.", entry.record)));
    };
    if job.options.withhold_sources {
        return Err(Error::Refused(format!(
            "`{}` was published without its sources. With a checkout of them, \
             `jlkiln run --no-publish` builds it, and gives a digest to compare.",
            job.target.artifact
        )));
    }
    let mut job = BuildJob { fresh: true, ..job.clone() }.repeating(&original);
    if job.repeats.is_none() {
        job.options.reproducible = Reproducible::No;
    } else if original.record.job.jlkiln_digest() != Some(programs::digest()) {
        let version = original.record.jlkiln.as_deref().unwrap_or_default();
        context.warn(format_args!(
            "another jlkiln, of version {version}, built this image. Only that one gives its bytes."
        ));
    }
    let repeats = job.repeats.clone();
    let built = executor.execute_anew(&assignment(Job::Build(Box::new(job))))?;
    let mut report = Report {
        record: entry.record,
        build: built.record.status,
        check: Status::Untested,
        identical_files: 0,
        identical: None,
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
    let archives = [&published.archive, &image.archive];
    let comparison = Comparison::new(context, &staging.job_files(context)?, archives)?;
    if let Some(original) = &repeats {
        report.identical = Some(original.archive == image.archive);
        if original.archive != image.archive {
            report.findings.insert(0, disagreement(original, &image, &comparison));
        }
    }
    report.list(comparison);
    Ok(report)
}

/// The project may be in the current folder, and the check must not lean on it.
fn assignment(job: Job) -> Assignment {
    let project = Project::open(Path::new("."));
    let source_folders = project.into_iter().map(|project| project.folder.path).collect();
    Assignment { job: job.with_jlkiln(programs::digest()), earlier_pass: None, source_folders }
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
    fn list(&mut self, comparison: Comparison) {
        let may_differ = |name: &String| {
            self.identical.is_none()
                && (host::PLATFORM.is_part_of_image(name) || name == Bundle::FILE_NAME)
        };
        (self.expected_differences, self.differences) =
            comparison.changed.into_iter().partition(may_differ);
        self.differences.extend(comparison.unmatched);
        self.differences.sort();
        self.identical_files = comparison.identical;
    }
}

/// A check's files are never published. They come from the project in this folder if it has the
/// same ones, and failing that, a sysimage gets the default smoke test.
fn with_files(context: &Context, staging: &Staging<'_>, job: CheckJob) -> Result<Option<CheckJob>> {
    let options = &job.options;
    let own = Project::open(Path::new("."))
        .and_then(|project| sources::listing(Sources::new(context, &project)?.for_check(options)?));
    let own = own.and_then(|listing| staging.put_source(&listing)).ok();
    let own = own.map(|(archive, _)| archive);
    let (none, _) = staging.put_source(&Listing::new())?;
    Ok(
        match own
            .into_iter()
            .chain([none.clone()])
            .find(|files| files.tree_sha1 == job.files.tree_sha1)
        {
            Some(files) => Some(CheckJob { files, ..job }),
            None if options.scripts().next().is_some() => {
                let options = CheckOptions {
                    smoke: None,
                    workload: Default::default(),
                    loads_project: false,
                    args: Vec::new(),
                    expect: None,
                    ..job.options
                };
                Some(CheckJob { files: none, options, ..job })
            }
            None => None,
        },
    )
}
