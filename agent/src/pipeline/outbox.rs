//! Finished work that no store has yet.
//!
//! A job that passes is put here at once, and taken out when its results have reached a store. If
//! jlkiln is stopped in between, or the store stays away, the next run of that job finds it here.

use std::path::{Path, PathBuf};

use jlkiln_dist::files;
use jlkiln_dist::store::records::read_record;
use jlkiln_dist::store::{Store, layout};
use jlkiln_image::programs;
use jlkiln_matrix::digest::Layer;
use jlkiln_matrix::record::StoredRecord;
use jlkiln_matrix::record::job::{BuildJob, Job, Origin};
use jlkiln_matrix::{Blob, Digest};
use jlkiln_runner::host::eviction::{Entry, evict};
use jlkiln_runner::host::tree;
use jlkiln_runner::job::JobFiles;
use jlkiln_runner::{Context, Result};

use super::staging::LIFETIME;

const MAX_SIZE: u64 = 10_000_000_000;

/// The folder for one job's results. It has a store's layout, and exists whole or not at all.
pub(super) struct OutboxEntry(PathBuf);

impl OutboxEntry {
    /// The whole job names it, since a record also says which commit it is of.
    pub fn of(context: &Context, job: &Job) -> Self {
        let mut job = job.clone().with_jlkiln(programs::digest());
        if let Job::Build(build) = &mut job {
            build.fresh = false;
        }
        Self(context.home.outbox().join(Digest::of_json(&job).short()))
    }

    /// Where the sources came from, for a kept build of the same inputs as `job`.
    pub fn origin_of_equal(context: &Context, job: &BuildJob) -> Option<Origin> {
        entries_in(&context.home.outbox()).find_map(|folder| {
            let StoredRecord { record, .. } = record_in(&Store::folder(&folder).ok()?, &folder)?;
            record.build_job().filter(|kept| kept.id() == job.id()).map(|kept| kept.origin.clone())
        })
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    pub fn keep(&self, results: &JobFiles<'_>) -> Result<()> {
        self.remove_old_neighbours();
        let draft = self.0.with_extension(files::random_id());
        files::fill_then_rename(&draft, &self.0, |draft| {
            tree::link_files(&results.results_folder(), draft)?;
            self.discard();
            Ok(())
        })
    }

    /// Makes what was kept the results of `job_files`, if it is whole and `is_wanted`.
    pub fn restore(
        &self,
        job_files: &JobFiles<'_>,
        is_wanted: impl Fn(&StoredRecord) -> bool,
    ) -> Result<Option<StoredRecord>> {
        // Another run may discard it at any moment, so it is the copy that is checked.
        let linked = tree::link_files(&self.0, &job_files.results_folder());
        let restored = linked.ok().and_then(|()| whole_results(job_files)).filter(is_wanted);
        if restored.is_none() {
            files::remove_tree(&job_files.results_folder())?;
        }
        Ok(restored)
    }

    pub fn discard(&self) {
        let _ = files::remove_tree(&self.0);
    }

    /// Work that nobody has come back for goes when staging would have dropped it, or sooner if
    /// newer work needs the room.
    fn remove_old_neighbours(&self) {
        let neighbours = entries_in(&self.0.with_file_name(""));
        let entry = |path: PathBuf| Entry::new(path.clone(), &path, tree::size_on_disk(&path));
        let entries = neighbours.map(entry);
        let (expired, recent): (Vec<Entry>, Vec<Entry>) =
            entries.partition(|entry| entry.used.elapsed().is_ok_and(|age| age > LIFETIME));
        let remove = |path: &Path| files::remove_tree(path).is_ok();
        expired.iter().for_each(|entry| _ = remove(&entry.path));
        evict(recent, MAX_SIZE, remove);
    }
}

pub(crate) fn entries_in(outbox: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    tree::entries(outbox).filter(|path| is_entry(path))
}

/// Whether `folder` has the name of an entry, and nothing in it that jlkiln does not put there.
fn is_entry(folder: &Path) -> bool {
    let is_object = |file: walkdir::DirEntry| {
        let key = files::with_slashes(file.path().strip_prefix(folder).unwrap_or(file.path()));
        layout::digest_in(&key).is_some()
    };
    folder.file_stem().and_then(|name| name.to_str()).is_some_and(files::is_id)
        && tree::files_under(folder).all(is_object)
}

/// The one record of `store`, which lies in `folder`.
fn record_in(store: &Store, folder: &Path) -> Option<StoredRecord> {
    let file = tree::entries(&folder.join(layout::RECORDS)).next()?;
    let digest = file.file_stem()?.to_str()?.parse().ok()?;
    Some(StoredRecord { digest, record: read_record(store, digest).ok()? })
}

fn whole_results(job_files: &JobFiles<'_>) -> Option<StoredRecord> {
    let store = &job_files.results;
    let StoredRecord { digest, record } = record_in(store, &job_files.results_folder())?;
    store.verify(&layout::log(record.log.sha256), record.log).ok()?;
    if let Some(image) = &record.image {
        store.verify(&layout::archive(image.archive.blob.sha256), image.archive.blob).ok()?;
        let is_kept = |part: &Blob| store.verify(&layout::layer(part.sha256), *part).is_ok();
        let is_at_hand = |it: &Layer| it.parts.iter().all(is_kept) || job_files.is_published(it);
        image.archive.layers.iter().all(is_at_hand).then_some(())?;
    }
    Some(StoredRecord { digest, record })
}
