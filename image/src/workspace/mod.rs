//! The folder that a build works in. It has the layout of the bundle, and is kept between builds,
//! because Julia's precompile caches hold the paths of their sources.

mod artifact_use;
pub(crate) mod caches;
mod dependency;
mod eviction;
pub(crate) mod packed_layers;
mod pinned;
pub(crate) mod shared_artifacts;
mod shrinking;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fs_err as fs;
use jlkiln_dist::archive::{Listing, list_folder};
use jlkiln_dist::client::install;
use jlkiln_dist::files::{self, FileLock};
use jlkiln_matrix::Digest;
use jlkiln_matrix::config::ConfigError;
use jlkiln_matrix::pkg::manifest::Manifest;
use jlkiln_matrix::pkg::project::parse_table;
use jlkiln_matrix::record::input::BuildInput;
use jlkiln_matrix::record::job::BuildJob;
use jlkiln_matrix::series::Series;
use jlkiln_runner::host::tree;
use jlkiln_runner::inspect::binary::file_name;
use jlkiln_runner::job::JobContext;
use jlkiln_runner::{Context, Error, Result};
use serde_json::{Value, json};
use toml::Table;

pub(crate) use self::artifact_use::ArtifactUse;
pub(crate) use self::dependency::{BuildScript, Dependency};
pub use self::eviction::{caches_under, remove as remove_cache, trim_caches};
pub use self::shrinking::shrink_caches;
use crate::programs;

/// 1 January 2000, which a recorded build gives every file. Julia writes the time of each source
/// file into its cache.
pub(crate) const FILE_TIME: Duration = Duration::from_secs(946_684_800);

pub(crate) struct Workspace {
    folder: PathBuf,
    rules: Rules,
    _locks: Vec<FileLock>,
}

/// What a build's environment asks of its workspace.
#[derive(Default)]
pub(crate) struct Rules {
    /// Where the build's processes see it, if that is not where it lies.
    pub alias: Option<PathBuf>,
    /// The time that each source file is given.
    pub file_time: Option<SystemTime>,
    /// Builds with other settings must not get its caches, though Julia would take them.
    pub settings: Value,
    /// Whether no other project may get its caches.
    pub is_exclusive: bool,
    /// Whether a cache's bytes depend on the preferences of other packages than its own.
    pub caches_see_all_preferences: bool,
}

/// The lock on the workspace that holds `bundle`.
pub fn lock_of(bundle: &Path) -> PathBuf {
    bundle.parent().unwrap_or(bundle).with_extension("lock")
}

impl Workspace {
    /// Takes a workspace for `job`, once no other build of its project is running.
    ///
    /// Caches hold the paths of their sources, so builds can share them only by working in the same
    /// folder. One user's projects do that, and so do one repository's. If that folder is busy, the
    /// project's own is used.
    fn take(context: &Context, job: &BuildJob, rules: Rules) -> Result<Self> {
        let BuildJob { origin, options, .. } = job;
        let settings = json!([
            job.julia.runtime,
            job.target.cuda,
            options.cpu_target,
            options.env,
            programs::digest(),
            rules.settings,
        ]);
        let folder_for = |owner: Value| {
            context.home.workspaces().join(Digest::of_json(&(&settings, owner)).short())
        };
        let own = folder_for(json!({ "repository": origin.repository, "project": origin.project }));
        let own_lock = context.lock(&lock_of(&own.join("bundle")), "the same project")?;
        let shared = match &origin.repository {
            _ if rules.is_exclusive => None,
            _ if context.shares_caches => Some(folder_for(json!("user"))),
            Some(repository) => Some(folder_for(json!({ "repository": repository }))),
            None => None,
        };
        if let Some(folder) = shared
            && let Some(shared_lock) = FileLock::try_take(&lock_of(&folder.join("bundle")))?
        {
            return Ok(Self { folder, rules, _locks: vec![shared_lock, own_lock] });
        }
        Ok(Self { folder: own, rules, _locks: vec![own_lock] })
    }

    /// Takes a workspace, and puts the job's own files in it.
    pub fn enter(job_context: JobContext<'_>, job: &BuildJob, rules: Rules) -> Result<Self> {
        let JobContext { context, files: job_files, .. } = job_context;
        let workspace = Self::take(context, job, rules)?;
        trim_caches(context);
        files::remove_tree(&if job.fresh {
            workspace.folder.clone()
        } else {
            workspace.scratch()
        })?;
        for folder in [workspace.scratch(), workspace.developed(), workspace.cache_depot()] {
            fs::create_dir_all(folder)?;
        }
        // A build that was killed leaves its locks on caches, and Julia would wait minutes for them
        // to age.
        let depots = [workspace.cache_depot(), workspace.side_depot()];
        for file in depots.iter().flat_map(|depot| tree::files_under(depot)) {
            if file.path().extension().is_some_and(|end| end == "pidfile") {
                fs::remove_file(file.path())?;
            }
        }

        let incoming = workspace.incoming();
        job_files.unpack_source(&job.source, &incoming)?;
        tree::replace(&incoming.join("project"), &workspace.project())?;
        workspace.forget_if_written_to(job)?;
        for name in job.code.keys() {
            workspace.update_package(job, name, &incoming)?;
        }
        let is_developed = |path: &Path| job.code.keys().any(|name| path.ends_with(name));
        keep_only(&workspace.developed(), &is_developed)?;
        Ok(workspace)
    }

    /// A developed package ships what it writes in its folder while it is precompiled. So once any
    /// code has written there, the next build starts from the sources, and precompiles them again.
    fn forget_if_written_to(&self, job: &BuildJob) -> Result<()> {
        let developed = self.developed();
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
        let copy = self.developed().join(name);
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

    /// The environment that the build activates.
    pub fn project(&self) -> PathBuf {
        self.bundle().join("project")
    }

    /// It has a folder for each package that came with the job.
    pub fn developed(&self) -> PathBuf {
        self.bundle().join("dev")
    }

    /// The depot with the other packages and their artifacts.
    pub fn bundle_depot(&self) -> PathBuf {
        self.bundle().join("depot")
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
        let seen = self.rules.alias.as_ref().unwrap_or(&self.folder);
        self.folder.join(install::padded_name(seen, name))
    }

    /// The depot that takes the precompile caches. It is not shipped.
    pub fn cache_depot(&self) -> PathBuf {
        self.folder.join("depot")
    }

    /// A depot for the caches that no image is made from.
    pub fn side_depot(&self) -> PathBuf {
        self.folder.join("side-depot")
    }

    /// A depot with the caches of the image's packages, and no others.
    pub fn image_depot(&self) -> PathBuf {
        self.file("image-depot")
    }

    /// Each isolated precompile process has a folder in this one.
    pub fn units(&self) -> PathBuf {
        self.file("units")
    }

    /// A folder on the load path, for the packages that a build writes.
    pub fn generated_packages(&self) -> PathBuf {
        self.file("packages")
    }

    /// A file for each package, with the key that its caches were made under.
    pub fn cache_keys(&self) -> PathBuf {
        self.folder.join("cache-keys")
    }

    /// Emptied before and after each build.
    pub fn scratch(&self) -> PathBuf {
        self.folder.join("scratch")
    }

    /// A place in the scratch folder.
    pub fn file(&self, name: &str) -> PathBuf {
        self.scratch().join(name)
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
        self.cache_depot().join("scratchspaces").join(uuid)
    }

    pub fn manifest(&self) -> Result<Manifest> {
        self.read("Manifest.toml", Manifest::parse)
    }

    pub fn preferences(&self) -> Result<Table> {
        self.read("LocalPreferences.toml", parse_table)
    }

    pub fn project_file(&self) -> Result<Table> {
        self.read("Project.toml", parse_table)
    }

    fn read<T>(&self, name: &str, parse: fn(&str) -> Result<T, ConfigError>) -> Result<T> {
        let file = self.project().join(name);
        parse(&fs::read_to_string(&file)?).map_err(|error| Error::in_file(&file, error))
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
        let _ = ArtifactUse::of(self).stop();
        let _ = files::remove_tree(&self.scratch());
        let _ = fs::write(
            self.folder.join(eviction::SIZE_FILE),
            tree::size_on_disk(&self.folder).to_string(),
        );
    }
}

/// Where a Julia of `series` keeps the caches of the package `name` in `depot`.
pub(crate) fn cache_folder(depot: &Path, series: Series, name: &str) -> PathBuf {
    depot.join(format!("compiled/v{series}")).join(name)
}

/// The precompile caches in `depot`, each by its path there.
pub(crate) fn caches_in(depot: &Path) -> BTreeSet<PathBuf> {
    let folder = depot.join("compiled");
    let files = tree::files_under(&folder).map(|file| file.into_path());
    let caches = files.filter(|file| file.extension().is_some_and(|ending| ending == "ji"));
    caches.filter_map(|file| Some(file.strip_prefix(depot).ok()?.into())).collect()
}

pub(crate) fn keep_only(folder: &Path, is_wanted: &dyn Fn(&Path) -> bool) -> Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry?.path();
        if !is_wanted(&path) {
            files::remove_tree(&path)?;
        }
    }
    Ok(())
}
