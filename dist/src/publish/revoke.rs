//! Withdrawing images, because they are broken or because they hold something private.

use std::collections::{BTreeSet, HashMap};

use jlkiln_matrix::Digest;
use jlkiln_matrix::record::Record;

use super::Publisher;
use crate::client::other_records;
use crate::index::{self, BuildEntry, Index, Revocation, Scope, objects, table};
use crate::store::records::read_record;
use crate::{Error, Result};

/// Which images to withdraw, given one that is named or the name of an artifact.
#[derive(Clone, Copy, Debug)]
pub enum Reach<'a> {
    /// That image. Or for each cell of that artifact, its newest image and the one on offer.
    Named,
    /// Every image of that project that was built with this file.
    File(&'a str),
    /// Every image of that project.
    All,
}

#[derive(Debug)]
pub struct Revoked {
    pub archives: BTreeSet<Digest>,
    /// The project's other images, which may hold the same files.
    pub others: BTreeSet<Digest>,
}

impl Publisher<'_> {
    /// `what` is an artifact's name, or the first digits of a digest.
    pub fn revoke(&self, what: &str, reach: Reach<'_>, reason: &str) -> Result<Revoked> {
        self.existing()?;
        let mut archives = BTreeSet::new();
        let index = self.update(self.key, |index| {
            let scope;
            (archives, scope) = self.choose_images(index, what, reach)?;
            let (sequence, time) = (index.sequence, Some(index::now()));
            for &archive in &archives {
                // The logs of a leak may have gone already.
                let was_leak = index.revocation(archive).is_some_and(|it| it.scope == Scope::Leak);
                let scope = if was_leak { Scope::Leak } else { scope };
                index.revoked.retain(|revocation| revocation.archive != archive);
                let reason = reason.into();
                index.revoked.push(Revocation { archive, reason, sequence, time, scope });
            }
            Ok(true)
        })?;
        let first = archives.first().and_then(|archive| index.revocation(*archive));
        let others = match first {
            Some(revocation) if revocation.scope != Scope::Leak => relatives(&index, revocation),
            _ => BTreeSet::new(),
        };
        Ok(Revoked { archives, others })
    }

    fn choose_images(
        &self,
        index: &Index,
        what: &str,
        reach: Reach<'_>,
    ) -> Result<(BTreeSet<Digest>, Scope)> {
        let images = || index.builds.iter().filter(|build| build.download.is_some());
        let of_artifact = |build: &&BuildEntry| build.target.artifact.eq_ignore_ascii_case(what);
        let has_digest = |build: &&BuildEntry| {
            build.record.is_named_by(what) || build.archive().is_some_and(|it| it.is_named_by(what))
        };
        let newest_of_artifact = images().rfind(of_artifact);
        let Some(named) = newest_of_artifact.or_else(|| images().find(has_digest)) else {
            return Err(Error::Invalid(format!(
                "`{what}` names no image in {}. Give an artifact's name, \
                 or 8 or more digits of a digest from `jlkiln status --json`.",
                self.store
            )));
        };
        Ok(match reach {
            Reach::Named if newest_of_artifact.is_some() => {
                let mut archives = present_images(index, what);
                archives.extend(named.archive());
                (archives, Scope::Present)
            }
            Reach::Named => (
                images().filter(has_digest).filter_map(BuildEntry::archive).collect(),
                Scope::Image,
            ),
            Reach::File(file) => (self.leaking_images(index, named, Some(file))?, Scope::Leak),
            Reach::All => (self.leaking_images(index, named, None)?, Scope::Leak),
        })
    }

    /// The images of the project of `named`, or those of them that have `file`. That includes what
    /// a publisher has uploaded and not listed.
    fn leaking_images(
        &self,
        index: &Index,
        named: &BuildEntry,
        file: Option<&str>,
    ) -> Result<BTreeSet<Digest>> {
        let project_of = |record: &Record| Some(record.build_job()?.origin.project.clone());
        let project = project_of(&read_record(self.store, named.record)?);
        let has_leak = |record: &Record| {
            let is_own =
                record.build_job().is_some_and(|it| it.target.artifact == named.target.artifact);
            (is_own || project_of(record) == project) && file.is_none_or(|it| has_file(record, it))
        };
        let mut archives = BTreeSet::new();
        for build in index.builds.iter().filter(|build| build.download.is_some()) {
            match read_record(self.store, build.record) {
                Ok(record) if !has_leak(&record) => {}
                // Without its record, nothing shows that an image is clean.
                Err(Error::Refused(_)) if !is_related(index, build, named) => {}
                Ok(_) | Err(Error::Refused(_)) => archives.extend(build.archive()),
                Err(error) => return Err(error),
            }
        }
        for (_, record) in other_records(self.store, &objects::keys(objects::named(index)))? {
            if has_leak(&record) {
                archives.extend(record.image.map(|image| image.archive.blob.sha256));
            }
        }
        match file {
            Some(file) if archives.is_empty() => Err(Error::Invalid(format!(
                "no image in {} was built with `{file}`. Name it as `jlkiln files` does, \
                 or pass `--all`.",
                self.store
            ))),
            _ => Ok(archives),
        }
    }
}

/// For each cell of `artifact`, its newest image and the one that users are given.
fn present_images(index: &Index, artifact: &str) -> BTreeSet<Digest> {
    let mut archives = BTreeSet::new();
    for row in table::all_rows(index) {
        if row.cell.artifact.eq_ignore_ascii_case(artifact) {
            let newest = row.history.iter().rfind(|entry| entry.download().is_some());
            let entries = row.last_good.iter().chain([&row.current]).chain(newest);
            archives.extend(entries.filter_map(|entry| entry.build?.archive()));
        }
    }
    archives
}

/// `file` is a file or a folder, with or without its package's name in front.
fn has_file(record: &Record, file: &str) -> bool {
    let Some(job) = record.build_job() else { return false };
    let file = file.replace('\\', "/");
    let wanted = std::path::Path::new(file.trim_start_matches("./"));
    job.files().any(|(package, path)| {
        let path = std::path::Path::new(path);
        path.starts_with(wanted) || std::path::Path::new(package).join(path).starts_with(wanted)
    })
}

/// Whether two builds are of one artifact, or of one project.
fn is_related(index: &Index, one: &BuildEntry, other: &BuildEntry) -> bool {
    let [one, other] = [one, other].map(|build| build.target.artifact.to_ascii_lowercase());
    let owner = index.owners.get(&one);
    one == other || (owner.is_some() && owner == index.owners.get(&other))
}

/// The images of the same project that were in the store at `revocation`, and are not revoked.
pub(crate) fn relatives(index: &Index, revocation: &Revocation) -> BTreeSet<Digest> {
    let mut builds = index.builds.iter();
    let Some(revoked) = builds.find(|build| build.archive() == Some(revocation.archive)) else {
        return BTreeSet::new();
    };
    let mut first_listed = HashMap::new();
    for verdict in &index.verdicts {
        first_listed.entry(verdict.build).or_insert(verdict.sequence);
    }
    let is_relative = |build: &&BuildEntry| {
        let is_newer = first_listed.get(&Some(build.record)) > Some(&revocation.sequence);
        !is_newer && is_related(index, build, revoked) && index.revocation_of(build).is_none()
    };
    index.builds.iter().filter(is_relative).filter_map(BuildEntry::archive).collect()
}
