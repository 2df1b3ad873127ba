//! The folder that a build works in. It has the layout of the bundle, and is kept between builds,
//! because Julia's precompile caches hold the paths of their sources.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;
use jlkiln_dist::archive::{Listing, list_folder};
use jlkiln_dist::files::{self, FileLock};
use jlkiln_dist::install;
use jlkiln_matrix::Digest;
use jlkiln_matrix::input::BuildInput;
use jlkiln_matrix::job::BuildJob;
use jlkiln_matrix::project::parse_table;
use jlkiln_matrix::version::Version;
use serde_json::{Value, json};
use toml::Table;

use super::backend;
use super::reproducible::{conditions, workspace_alias};
use super::scripts::BuildScript;
use crate::host::tree;
use crate::inspect::binary::file_name;
use crate::job::JobContext;
use crate::julia::drivers;
use crate::project::environment::entries;
use crate::{Context, Error, Result};

pub(crate) struct Workspace {
    folder: PathBuf,
    pub(super) is_reproducible: bool,
    _locks: Vec<FileLock>,
}

/// The lock on the workspace that holds `bundle`.
pub(crate) fn lock_of(bundle: &Path) -> PathBuf {
    bundle.parent().unwrap_or(bundle).with_extension("lock")
}

impl Workspace {
    /// Takes a workspace for `job`, once no other build of its project is running.
    ///
    /// Caches hold the paths of their sources, so builds can share them only by working in the same
    /// folder. One user's projects do that, and so do one repository's. If that folder is busy, the
    /// project's own is used.
    fn take(context: &Context, job: &BuildJob, is_reproducible: bool) -> Result<Self> {
        let BuildJob { origin, options, .. } = job;
        // A seed that came with a job is not secret, so its caches must not reach another build.
        let is_recorded = conditions::are_recorded(job);
        let mut settings = json!([
            job.julia.runtime,
            job.target.cuda,
            options.cpu_target,
            options.env,
            drivers::digest()
        ]);
        if is_reproducible {
            // Julia would take a cache that was made under others of these, and its bytes differ.
            let flags =
                (options.optimize, options.checks_bounds(), backend::tries_chained(options));
            settings = json!([settings, is_recorded, flags, job.julia.libraries]);
        }
        let folder_for = |owner: Value| {
            context.home.workspaces().join(Digest::of_json(&(&settings, owner)).short())
        };
        let own = folder_for(json!({ "repository": origin.repository, "project": origin.project }));
        let own_lock = context.lock(&lock_of(&own.join("bundle")), "the same project")?;
        let shared = match &origin.repository {
            _ if is_reproducible && !is_recorded => None,
            _ if context.shares_caches => Some(folder_for(json!("user"))),
            Some(repository) => Some(folder_for(json!({ "repository": repository }))),
            None => None,
        };
        if let Some(folder) = shared
            && let Some(shared_lock) = FileLock::try_take(&lock_of(&folder.join("bundle")))?
        {
            return Ok(Self { folder, is_reproducible, _locks: vec![shared_lock, own_lock] });
        }
        Ok(Self { folder: own, is_reproducible, _locks: vec![own_lock] })
    }

    /// Takes a workspace, and puts the job's own files in it.
    pub fn enter(
        job_context: JobContext<'_>,
        job: &BuildJob,
        is_reproducible: bool,
    ) -> Result<Self> {
        let JobContext { context, files: job_files, .. } = job_context;
        let workspace = Self::take(context, job, is_reproducible)?;
        evict(context);
        files::remove_tree(&if job.fresh {
            workspace.folder.clone()
        } else {
            workspace.scratch()
        })?;
        for folder in [workspace.scratch(), workspace.bundle().join("dev"), workspace.compiled()] {
            fs::create_dir_all(folder)?;
        }
        // A build that was killed leaves its locks on caches, and Julia would wait minutes for them
        // to age.
        let depots = [workspace.compiled(), workspace.side_depot()];
        for file in depots.iter().flat_map(|depot| tree::files_under(depot)) {
            if file.path().extension().is_some_and(|end| end == "pidfile") {
                fs::remove_file(file.path())?;
            }
        }

        let incoming = workspace.incoming();
        job_files.unpack_source(&job.source, &incoming)?;
        tree::replace(&incoming.join("project"), &workspace.bundle().join("project"))?;
        workspace.forget_if_written_to(job)?;
        for name in job.code.keys() {
            workspace.update_package(job, name, &incoming)?;
        }
        let is_developed = |path: &Path| job.code.keys().any(|name| path.ends_with(name));
        keep_only(&workspace.bundle().join("dev"), &is_developed)?;
        Ok(workspace)
    }

    /// A developed package ships what it writes in its folder while it is precompiled. So once any
    /// code has written there, the next build starts from the sources, and precompiles them again.
    fn forget_if_written_to(&self, job: &BuildJob) -> Result<()> {
        let developed = self.bundle().join("dev");
        if !self.is_as_pinned(&developed)? {
            let former = tree::entries(&developed).map(|folder| file_name(&folder));
            for name in former.chain(job.code.keys().cloned()) {
                files::optional(fs::remove_file(self.cache_keys().join(name)))?;
            }
            files::remove_tree(&self.folder.join("stamps"))?;
        }
        Ok(())
    }

    /// An unchanged package keeps its files, since Julia 1.10 judges a cache by their times.
    fn update_package(&self, job: &BuildJob, name: &str, incoming: &Path) -> Result<()> {
        let stamp = self.folder.join("stamps").join(name);
        let copy = self.bundle().join("dev").join(name);
        // What a build script has made may depend on the whole environment.
        let environment = BuildScript::of(incoming.join("dev").join(name)).map(|_| {
            (
                &job.origin.project,
                job.input(BuildInput::Manifest),
                job.input(BuildInput::Preferences),
            )
        });
        let digest =
            Digest::of_json(&(job.input(BuildInput::Source(name)), environment)).to_string();
        if copy.exists() && fs::read_to_string(&stamp).is_ok_and(|stamped| stamped == digest) {
            return Ok(());
        }
        files::optional(fs::remove_file(&stamp))?;
        files::remove_tree(&copy)?;
        files::rename(&incoming.join("dev").join(name), &copy)?;
        Ok(files::replace(&stamp, digest.as_bytes())?)
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    pub fn bundle(&self) -> PathBuf {
        self.padded("bundle")
    }

    /// The home folder of the build's processes.
    pub fn home(&self) -> PathBuf {
        self.padded("scratch/home")
    }

    /// The folder for their temporary files. Its path is short, since a socket's must be.
    pub fn temporary(&self) -> PathBuf {
        self.scratch().join("tmpdir")
    }

    /// A folder whose path, as the build sees it, has room for the one that an image puts in its
    /// place.
    fn padded(&self, name: &str) -> PathBuf {
        let seen = if self.is_reproducible { workspace_alias() } else { self.folder.clone() };
        self.folder.join(install::padded_name(&seen, name))
    }

    /// The depot that takes the precompile caches. It is not shipped.
    pub fn compiled(&self) -> PathBuf {
        self.folder.join("depot")
    }

    /// In a reproducible build, it takes the caches that no image is made from.
    pub fn side_depot(&self) -> PathBuf {
        self.folder.join("side-depot")
    }

    /// Lets a process that has the side depot first find what a build script has left.
    pub fn share_scratch_spaces(&self) -> Result<()> {
        let link = self.side_depot().join("scratchspaces");
        fs::create_dir_all(self.compiled().join("scratchspaces"))?;
        fs::create_dir_all(self.side_depot())?;
        if !link.is_symlink() {
            files::link(Path::new("../depot/scratchspaces"), &link)?;
        }
        Ok(())
    }

    /// A file for each package, with the key that its caches were made under.
    pub fn cache_keys(&self) -> PathBuf {
        self.folder.join("cache-keys")
    }

    /// The depots that a build may see.
    pub fn depots(&self) -> [PathBuf; 2] {
        [self.compiled(), self.bundle().join("depot")]
    }

    /// Emptied before and after each build.
    pub fn scratch(&self) -> PathBuf {
        self.folder.join("scratch")
    }

    /// Where the job's source archive is unpacked.
    pub fn incoming(&self) -> PathBuf {
        self.scratch().join("source")
    }

    /// Whether `place` in the bundle belongs to a package from a private repository.
    pub fn is_private(&self, place: &Path) -> bool {
        place.starts_with("depot") && self.incoming().join(place).exists()
    }

    /// What the package `uuid` has kept with Scratch.jl.
    pub fn scratch_space(&self, uuid: &str) -> PathBuf {
        self.compiled().join("scratchspaces").join(uuid)
    }

    /// The entries of the job's manifest, by name.
    pub fn manifest(&self) -> Result<Table> {
        self.project_file("Manifest.toml").map(entries)
    }

    pub fn preferences(&self) -> Result<Table> {
        self.project_file("LocalPreferences.toml")
    }

    pub fn project(&self) -> Result<Table> {
        self.project_file("Project.toml")
    }

    fn project_file(&self, name: &str) -> Result<Table> {
        let file = self.bundle().join("project").join(name);
        parse_table(&fs::read_to_string(&file)?).map_err(|error| Error::in_file(&file, error))
    }

    /// The files that came from the user.
    pub fn own_files(&self) -> Result<Listing> {
        let mut listing = Listing::new();
        for name in ["project", "dev"] {
            list_folder(&mut listing, name, &self.bundle().join(name))?;
        }
        files::optional(list_folder(&mut listing, "depot", &self.incoming().join("depot")))?;
        Ok(listing)
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let _ = files::remove_tree(&self.scratch());
        let _ = fs::write(self.folder.join("size"), tree::size(&self.folder).to_string());
    }
}

/// Where `julia` keeps the caches of the package `name` in `depot`.
pub(super) fn cache_folder(depot: &Path, julia: &Version, name: &str) -> PathBuf {
    depot.join(format!("compiled/v{}.{}", julia.major, julia.minor)).join(name)
}

pub(super) fn keep_only(folder: &Path, is_wanted: &dyn Fn(&Path) -> bool) -> Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry?.path();
        if !is_wanted(&path) {
            files::remove_tree(&path)?;
        }
    }
    Ok(())
}

/// The ending of a cache's name while it is being removed.
const EVICTED: &str = "jlkiln-old";

fn is_workspace(folder: &Path) -> bool {
    let has_lock = files::is_id(&file_name(folder)) && folder.with_extension("lock").exists();
    folder.is_dir() && (has_lock || folder.extension().is_some_and(|ending| ending == EVICTED))
}

/// Removes the workspaces that were used longest ago, then the downloads, until the caches fit
/// their limit.
pub(crate) fn evict(context: &Context) {
    let folders = tree::entries(&context.home.workspaces());
    let describe = |folder: PathBuf| {
        let note = folder.join("size");
        let size = std::fs::read_to_string(&note)
            .ok()
            .and_then(|text| text.parse().ok())
            .unwrap_or_else(|| tree::size(&folder));
        (
            note.metadata().and_then(|note| note.modified()).unwrap_or(SystemTime::UNIX_EPOCH),
            size,
            folder,
        )
    };
    let mut caches: Vec<(SystemTime, u64, PathBuf)> =
        folders.filter(|path| is_workspace(path)).map(describe).collect();
    caches.sort();
    caches.push((SystemTime::now(), tree::size(&context.home.depot()), context.home.depot()));
    let mut total: u64 = caches.iter().map(|(_, size, _)| size).sum();
    for (_, size, folder) in caches {
        if total > context.cache_gb.saturating_mul(1_000_000_000)
            && let Ok(Some(_unused)) = FileLock::try_take(&folder.with_extension("lock"))
        {
            // Renamed first, so that a half-removed cache is never taken for a whole one.
            let doomed = context.home.workspaces().join(files::random_id()).with_extension(EVICTED);
            total -= fs::rename(&folder, &doomed)
                .and_then(|()| files::remove_tree(&doomed))
                .map_or(0, |()| size);
        }
    }
}
