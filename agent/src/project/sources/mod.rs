//! Which of a package's files a build or a check gets.
//!
//! A build sees nothing but these files, so their digests say exactly when it must be repeated.

mod left_out;
mod mentions;
mod overrides;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use fs_err as fs;
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files::RealPath;
use jlkiln_matrix::config::{BuildOptions, CheckOptions};
use jlkiln_matrix::pkg::file_names::{is_copy_of_code, is_environment_file};
use jlkiln_matrix::pkg::project::parse_table;
use jlkiln_matrix::text::urls::without_credentials;
use jlkiln_runner::inspect::binary::file_name;
use jlkiln_runner::{Context, Error, Result};

pub use self::left_out::LeftOut;
use self::mentions::Code;
use self::overrides::Overrides;
use self::walk::{Found, Walker};
use super::{Folder, Project, load};

const DEVELOPER_FOLDERS: [&str; 10] = [
    "test",
    "tests",
    "docs",
    "doc",
    "examples",
    "example",
    "benchmark",
    "benchmarks",
    "perf",
    "paper",
];

/// Files by their path in a package, with `/` between folders.
pub(crate) type Files = BTreeMap<String, PathBuf>;

/// Whether an entry at the top of a package is for its developers, so that code seldom needs it.
fn is_for_developers(entry: &str) -> bool {
    let lower = entry.to_lowercase();
    let is_licence =
        lower.starts_with("licen") || lower.starts_with("copying") || lower.starts_with("notice");
    !is_licence
        && (DEVELOPER_FOLDERS.contains(&lower.as_str())
            || (lower.starts_with('.') && lower != ".pkg")
            || ["readme", "changelog", "citation"].iter().any(|start| lower.starts_with(start))
            || lower.ends_with(".md"))
}

/// The files that the build's environment replaces, and jlkiln's own.
fn is_replaced(path: &str) -> bool {
    let name = path.strip_prefix("Julia").unwrap_or(path);
    path.starts_with("jlkiln.")
        || name == "LocalPreferences.toml"
        || (name.starts_with("Manifest") && name.ends_with(".toml"))
}

fn top(path: &str) -> &str {
    path.split('/').next().unwrap_or(path)
}

/// Such a file usually holds credentials, wherever it lies.
fn is_env_file(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name == ".env" || name.starts_with(".env.")
}

/// Moves from `rest` to `chosen` every top-level entry that the Julia code in `chosen` reaches,
/// until none is left. Returns that code.
fn take_mentioned(chosen: &mut Files, rest: &mut Files) -> Result<Code> {
    let mut code = Code::default();
    let mut unread: Vec<PathBuf> = chosen.values().cloned().collect();
    while !unread.is_empty() {
        for file in unread.drain(..).filter(|file| file.extension().is_some_and(|it| it == "jl")) {
            code.add(&String::from_utf8_lossy(&fs::read(file)?));
        }
        let mut reached: BTreeSet<String> = rest.keys().map(|path| top(path).into()).collect();
        reached.retain(|entry| match DEVELOPER_FOLDERS.contains(&entry.to_lowercase().as_str()) {
            true => code.uses_as_path(entry),
            false => code.mentions(entry),
        });
        for (path, file) in rest.extract_if(.., |path, _| reached.contains(top(path))) {
            unread.push(file.clone());
            chosen.insert(path, file);
        }
    }
    Ok(code)
}

/// What a build gets of one package.
pub(crate) struct Selection {
    pub files: Files,
    pub left_out: Vec<LeftOut>,
}

/// Whether a build may have the file `name`, which lies at the top of the project.
pub(super) fn is_published(project: &Project, name: &str) -> Result<bool> {
    match Overrides::of(project)?.decide(name, false) {
        Some(decision) => Ok(decision),
        None => {
            Ok(Walker::new(&project.folder)?.walk(Vec::new(), Some(1))?.files.contains_key(name))
        }
    }
}

/// Whether the config, or being the project file, has any of `paths` go into a build.
pub(super) fn names_any(project: &Project, paths: &[String]) -> bool {
    let Ok(overrides) = Overrides::of(project) else { return false };
    let artifacts = project.config.artifacts.iter();
    let traced: Vec<&String> =
        artifacts.flat_map(|it| it.workload.iter().chain(&it.statements)).collect();
    paths.iter().any(|path| {
        *path == file_name(&project.folder.file)
            || traced.contains(&path)
            || overrides.decide(path, false) == Some(true)
    })
}

pub(crate) struct Sources<'a> {
    project: &'a Project,
    context: &'a Context,
    overrides: Overrides,
}

impl<'a> Sources<'a> {
    pub fn new(context: &'a Context, project: &'a Project) -> Result<Self> {
        Ok(Self { project, context, overrides: Overrides::of(project)? })
    }

    pub fn excludes(&self, file: &str) -> bool {
        self.overrides.decide(file, false) == Some(false)
    }

    /// The files of `folder` that are not private, and those that `include` names. Neither has
    /// jlkiln's keys or its home.
    fn walk(&self, folder: &Folder) -> Result<(Found, Files)> {
        let mut barred: Vec<PathBuf> =
            self.context.secret_files.iter().filter_map(|path| path.real_path().ok()).collect();
        barred.push(self.context.home.path().into());
        self.walk_with(Walker::new(folder)?, barred)
    }

    fn walk_with(&self, walker: Walker, barred: Vec<PathBuf>) -> Result<(Found, Files)> {
        let mut included = Files::new();
        if self.overrides.has_includes() {
            included = walker.unrestricted().walk(barred.clone(), None)?.files;
            included.retain(|path, _| self.overrides.decide(path, false) == Some(true));
        }
        let mut found = walker.walk(barred, None)?;
        found.files.retain(|path, _| self.overrides.decide(path, false) != Some(false));
        Ok((found, included))
    }

    /// The project's `file`, and the others in its folder unless that is the top one.
    fn with_siblings(&self, all: &Files, file: &str) -> Files {
        let folder = file.rsplit_once('/').map(|(folder, _)| format!("{folder}/"));
        let siblings = all
            .iter()
            .filter(|(path, _)| folder.as_ref().is_some_and(|folder| path.starts_with(folder)));
        siblings
            .map(|(path, file)| (path.clone(), file.clone()))
            .chain([(file.into(), self.project.folder.path.join(file))])
            .collect()
    }

    /// What a build gets of a package, or of a project that is none.
    pub fn for_build(&self, folder: &Folder, options: &BuildOptions) -> Result<Selection> {
        let mut selection = self.select(folder, &options.workload, self.walk(folder)?)?;
        if folder.path == self.project.folder.path {
            let statements = options.statements.iter();
            selection.files.extend(statements.map(|file| (file.clone(), folder.path.join(file))));
        }
        refuse_lfs_pointers(&selection.files)?;
        Ok(selection)
    }

    /// What a build gets of a package that was cloned from a private repository.
    pub fn for_clone(&self, folder: &Folder) -> Result<Selection> {
        self.select(folder, &[], self.walk_with(Walker::of_clone(folder), Vec::new())?)
    }

    fn select(
        &self,
        folder: &Folder,
        workloads: &[String],
        (found, included): (Found, Files),
    ) -> Result<Selection> {
        let Found { files: mut all, outward_links, private } = found;
        all.retain(|path, _| !is_replaced(path) && !is_copy_of_code(path));
        let env_files: Files = all.extract_if(.., |path, _| is_env_file(path)).collect();
        let is_package = folder.toml.uuid.is_some();
        // The workload and the smoke tests are the project's, and not those of a package that it
        // develops.
        let is_project = folder.path == self.project.folder.path;
        let workloads = if is_project { workloads } else { &[] };
        let artifacts = if is_project { &self.project.config.artifacts[..] } else { &[] };
        let tests: Vec<String> =
            artifacts.iter().filter_map(|artifact| artifact.check_options().smoke).collect();
        let mut chosen: Files =
            workloads.iter().flat_map(|it| self.with_siblings(&all, it)).collect();
        chosen.retain(|path, _| !tests.contains(path) || workloads.contains(path));
        let (mut optional, core): (Files, Files) = all.into_iter().partition(|(path, _)| {
            !is_package || is_for_developers(top(path)) || tests.contains(path)
        });
        chosen.extend(core);
        let code = take_mentioned(&mut chosen, &mut optional)?;
        chosen.extend(included);

        let tops =
            |files: &Files| -> BTreeSet<String> { files.keys().map(|it| top(it).into()).collect() };
        let taken = tops(&chosen);
        let mut doubts = Vec::new();
        for link in outward_links {
            if !is_for_developers(top(&link)) || taken.contains(top(&link)) {
                doubts.push((link, "it is a link to somewhere outside the project".into()));
            }
        }
        for file in env_files.into_keys().filter(|_| code.mentions(".env")) {
            doubts.push((file, "such a file often holds secrets".into()));
        }
        for entry in tops(&optional).difference(&taken).filter(|entry| code.mentions(entry)) {
            doubts.push((entry.clone(), "the code has its name, but not as a path".into()));
        }
        for path in private.into_iter().filter(|path| !chosen.contains_key(path)) {
            let need = left_out::need_for(&path, &folder.path, &chosen, &code);
            doubts.extend(need.map(|need| (path, need)));
        }
        Ok(Selection { files: chosen, left_out: self.unsettled(folder, doubts) })
    }

    /// Those of `doubts`, each a path and a reason, about which `[files]` says nothing.
    fn unsettled(&self, folder: &Folder, doubts: Vec<(String, String)>) -> Vec<LeftOut> {
        let package = folder.toml.name.as_ref().unwrap_or(&self.project.name);
        let is_open =
            |path: &str| self.overrides.decide(path, folder.path.join(path).is_dir()).is_none();
        let open = doubts.into_iter().filter(|(path, _)| is_open(path));
        open.map(|(path, reason)| LeftOut { package: package.clone(), path, reason }).collect()
    }

    /// What a check gets: its scripts, and the files that these or the arguments name. It gets the
    /// package's code only if the image leaves that out.
    pub fn for_check(&self, options: &CheckOptions) -> Result<Files> {
        let (Found { files: mut all, .. }, included) = self.walk(&self.project.folder)?;
        all.extend(included);
        all.retain(|path, _| {
            !["src", "ext"].contains(&top(path))
                && !is_replaced(path)
                && !path.ends_with("Project.toml")
        });
        let mut chosen: Files =
            options.scripts().flat_map(|it| self.with_siblings(&all, it)).collect();
        let named: BTreeSet<&str> = options
            .all_arguments()
            .map(|arg| top(arg.rsplit('=').next().unwrap_or(arg).trim_start_matches("./")))
            .collect();
        chosen.extend(all.extract_if(.., |path, _| named.contains(top(path))));
        take_mentioned(&mut chosen, &mut all)?;
        if options.loads_project {
            let folder = &self.project.folder;
            chosen.extend(self.select(folder, &[], self.walk(folder)?)?.files);
        }
        refuse_lfs_pointers(&chosen)?;
        Ok(chosen)
    }
}

/// A checkout without Git LFS has a few lines of text in the place of each large file.
fn refuse_lfs_pointers(files: &Files) -> Result<()> {
    const POINTER_SIZES: std::ops::Range<u64> = 120..1024;
    for file in files.values() {
        if POINTER_SIZES.contains(&fs::metadata(file)?.len())
            && fs::read(file)?.starts_with(b"version https://git-lfs.github.com/spec/")
        {
            return Err(Error::Usage(format!(
                "{} is a Git LFS pointer, and not its data. Run `git lfs pull`, or in a workflow \
                 give the checkout `lfs: true`. If no build needs it, `exclude` it under `[files]`.",
                file.display()
            )));
        }
    }
    Ok(())
}

/// `files` for an archive. The environments in a package's folders lose the credentials in their
/// URLs, as its own does.
pub(crate) fn listing(files: Files) -> Result<Listing> {
    let mut listing = Listing::new();
    for (path, file) in files {
        let text = if is_environment_file(&path) { fs::read(&file)? } else { Vec::new() };
        let text = String::from_utf8_lossy(&text);
        let public = without_credentials(&text);
        let content =
            if public == text { Content::File(file) } else { Content::Bytes(public.into()) };
        listing.insert(path, content);
    }
    Ok(listing)
}

/// A package's project file without the tables that name folders on the user's machine.
pub(crate) fn portable_project(folder: &Folder) -> Result<Content> {
    let mut table = load(&folder.file, parse_table)?;
    table.retain(|key, _| !["sources", "workspace", "manifest"].contains(&key));
    Ok(Content::Bytes(table.to_string().into()))
}
