//! What jlkiln holds on this machine, and freeing what nothing uses.

use std::fs::File;
use std::path::{Path, PathBuf};

use jlkiln_dist::client::install::is_mapped;
use jlkiln_dist::files::{self, FileLock, Scratch};
use jlkiln_image::workspace::{caches_under, remove_cache};
use jlkiln_matrix::Digest;
use jlkiln_runner::host::{PLATFORM, tree};
use jlkiln_runner::inspect::binary::file_name;
use jlkiln_runner::{Context, Result, toolchain};
use serde::Serialize;

use crate::install::{self, outputs};
use crate::pipeline::outbox;

/// One kind of thing in `JLKILN_HOME`.
#[derive(Serialize)]
pub struct Holding {
    pub name: &'static str,
    pub bytes: u64,
    /// The bytes that were freed, or would be.
    pub freed: u64,
    /// Why the rest stays.
    pub kept_because: &'static str,
}

#[derive(Clone, Copy)]
pub struct Cleaning {
    pub is_dry_run: bool,
    /// Whether finished work that no store has goes too.
    pub takes_unpublished: bool,
}

/// A kind of thing, with those of its folders that nothing uses.
struct Kind {
    name: &'static str,
    folders: Vec<PathBuf>,
    unused: Vec<PathBuf>,
    /// It says whether the folder is gone.
    remove: fn(&Context, &Path) -> bool,
    kept_because: &'static str,
}

const AT_WORK: &str = "another jlkiln is at work";

pub fn clean(context: &Context, cleaning: Cleaning) -> Result<Vec<Holding>> {
    // A job that starts meanwhile waits, since it begins by making a temporary folder.
    let _no_new_jobs = Scratch::hold_off(&context.home.temporary())?;
    let kinds = kinds(context, cleaning)?;
    // Files are shared by hard links, so all is measured before any goes.
    let measure = |kind: &Kind| {
        let bytes: u64 = kind.folders.iter().map(|folder| tree::size_on_disk(folder)).sum();
        (bytes, Vec::from_iter(kind.unused.iter().map(|folder| tree::size_on_disk(folder))))
    };
    let sizes: Vec<(u64, Vec<u64>)> = kinds.iter().map(measure).collect();
    let mut holdings = Vec::new();
    for (kind, (bytes, unused_sizes)) in kinds.into_iter().zip(sizes) {
        let mut freed = 0;
        for (folder, size) in kind.unused.iter().zip(unused_sizes) {
            if cleaning.is_dry_run || (kind.remove)(context, folder) {
                freed += size;
            }
        }
        holdings.push(Holding { name: kind.name, bytes, freed, kept_because: kind.kept_because });
    }
    Ok(holdings)
}

fn kinds(context: &Context, cleaning: Cleaning) -> Result<Vec<Kind>> {
    let home = &context.home;
    // Every build, check and download has a temporary folder while it runs.
    let (abandoned, live): (Vec<PathBuf>, Vec<PathBuf>) =
        Scratch::all_in(&home.temporary()).partition(|folder| Scratch::is_abandoned(folder));
    let is_idle = live.is_empty();

    let kept = |name, folders, kept_because| Kind {
        name,
        folders,
        unused: Vec::new(),
        remove: |_, folder| files::remove_tree(folder).is_ok(),
        kept_because,
    };
    let loose = |name, folders: Vec<PathBuf>| Kind {
        unused: if is_idle { folders.clone() } else { Vec::new() },
        ..kept(name, folders, AT_WORK)
    };
    let locked = |name, folders: Vec<PathBuf>| Kind {
        unused: folders.iter().filter(|folder| is_idle && is_unlocked(folder)).cloned().collect(),
        remove: remove_cache,
        ..kept(name, folders, AT_WORK)
    };

    let layers = caches_under(&home.packed_layers()).chain(caches_under(&home.checked_layers()));
    let unpublished = outbox::entries_in(&home.outbox()).collect();
    let programs = tree::entries(&home.programs()).filter(|it| files::is_id(&file_name(it)));
    let leftovers = programs.chain(abandoned).chain([home.conda_lists(), home.kept_logs()]);
    Ok(vec![
        locked("precompile caches", caches_under(&home.workspaces()).collect()),
        locked("downloaded packages", vec![home.depot()]),
        locked("packed layers", layers.collect()),
        Kind {
            unused: if is_idle { unused_julias(context)? } else { Vec::new() },
            remove: |_, prefix| toolchain::remove(prefix),
            ..kept(
                "Julias",
                vec![home.toolchains()],
                if is_idle { "an image may need it" } else { AT_WORK },
            )
        },
        match cleaning.takes_unpublished {
            true => loose("unpublished builds", unpublished),
            false => kept(
                "unpublished builds",
                unpublished,
                "a run would reuse them. `--all` frees them",
            ),
        },
        loose("logs and temporary files", leftovers.collect()),
        kept("installs", vec![home.installs(), home.layers()], "`jlkiln uninstall` removes one"),
        kept("stores", vec![home.stores()], "`jlkiln gc --keep` makes one smaller"),
    ])
}

fn is_unlocked(folder: &Path) -> bool {
    folder.exists()
        && FileLock::try_take(&folder.with_extension("lock")).is_ok_and(|it| it.is_some())
}

/// The downloaded Julias that no sysimage was made for, and that are not running.
fn unused_julias(context: &Context) -> Result<Vec<PathBuf>> {
    // A link leads to Julias that other homes may use.
    if !context.home.toolchains().starts_with(context.home.path()) {
        return Ok(Vec::new());
    }
    let mut bundles: Vec<_> = outputs::bundles(context).collect();
    for name in install::names(context)? {
        bundles.extend(install::all_of(context, &name)?.into_iter().map(|(_, it)| it.bundle));
    }
    let sysimages = bundles.iter().filter(|bundle| !bundle.kind.carries_julia());
    let needed: Vec<Digest> = sysimages.map(|bundle| bundle.julia.runtime).collect();
    let unneeded = toolchain::downloaded(context).filter(|it| !needed.contains(&it.pin.runtime));
    Ok(unneeded.map(|julia| julia.prefix).filter(|prefix| !is_running(prefix)).collect())
}

/// Windows lets nobody write to a program that is running.
fn is_running(prefix: &Path) -> bool {
    let program = prefix.join(PLATFORM.julia_path());
    if cfg!(windows) {
        File::options().append(true).open(program).is_err()
    } else {
        is_mapped(prefix)
    }
}
