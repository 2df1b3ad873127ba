//! Which of a package's files a build or a check gets.
//!
//! A build sees nothing but these files, so their digests say exactly when it must be repeated.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fs_err as fs;
use ignore::WalkBuilder;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files::{self, RealPath};
use jlkiln_dist::store::layout;
use jlkiln_matrix::Digest;
use jlkiln_matrix::project::parse_table;
use memchr::memmem;

use super::{Folder, Project, load};
use crate::{Context, Error, Result};

/// Files by their path in a package, with `/` between folders.
pub(crate) type Files = BTreeMap<String, PathBuf>;

/// Whether an entry at the top of a package is for its developers, so that code seldom needs it.
fn is_for_developers(entry: &str) -> bool {
    let lower = entry.to_lowercase();
    let folders = [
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
    let is_licence =
        lower.starts_with("licen") || lower.starts_with("copying") || lower.starts_with("notice");
    !is_licence
        && (folders.contains(&lower.as_str())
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

/// Whether `code` has `name` where it could be part of a path.
fn mentions(code: &[u8], name: &str) -> bool {
    memmem::find_iter(code, name).any(|at| {
        let is_edge = |byte: Option<&u8>| matches!(byte, Some(b'"' | b'/' | b'\\'));
        is_edge(at.checked_sub(1).map(|before| &code[before])) && is_edge(code.get(at + name.len()))
    })
}

/// Moves from `rest` to `chosen` every top-level entry that the Julia code in `chosen` names, until
/// none is left.
fn take_mentioned(chosen: &mut Files, mut rest: Files) -> Result<()> {
    let mut unread: Vec<PathBuf> = chosen.values().cloned().collect();
    let mut entries: BTreeSet<String> = rest.keys().map(|path| top(path).into()).collect();
    while !entries.is_empty()
        && let Some(file) = unread.pop()
    {
        if file.extension().is_none_or(|end| end != "jl") {
            continue;
        }
        let code = fs::read(&file)?;
        let named: BTreeSet<_> = entries.extract_if(.., |entry| mentions(&code, entry)).collect();
        if named.is_empty() {
            continue;
        }
        for (path, file) in rest.extract_if(.., |path, _| named.contains(top(path))) {
            unread.push(file.clone());
            chosen.insert(path, file);
        }
    }
    Ok(())
}

/// Whether `entry` is git's own folder, a store, staging, or in one of the `barred` paths.
fn is_off_limits(entry: &ignore::DirEntry, barred: &[PathBuf]) -> bool {
    let path = entry.path();
    let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
    entry.file_name() == ".git"
        || entry.file_name() == layout::STAGING
        || path.real_path().is_ok_and(|real| barred.iter().any(|barred| real.starts_with(barred)))
        || (is_folder
            && path.join(layout::PUBLIC_KEY).exists()
            && path.join(layout::INDEX).exists())
}

pub(crate) struct Sources<'a> {
    project: &'a Project,
    context: &'a Context,
    include: Gitignore,
    exclude: Gitignore,
}

impl<'a> Sources<'a> {
    pub fn new(context: &'a Context, project: &'a Project) -> Result<Self> {
        let patterns = |lines: &[String]| {
            let mut builder = GitignoreBuilder::new("");
            for line in lines {
                builder
                    .add_line(None, line)
                    .map_err(|error| project.config_error(line, error.to_string()))?;
            }
            builder.build().map_err(|error| Error::Usage(error.to_string()))
        };
        let files = &project.config.files;
        Ok(Self {
            project,
            context,
            include: patterns(&files.include)?,
            exclude: patterns(&files.exclude)?,
        })
    }

    /// Every file in `folder`, apart from stores, keys and, if `honour_git` is set, what git
    /// ignores.
    fn walk(&self, folder: &Path, honour_git: bool) -> Result<Files> {
        let mut barred: Vec<PathBuf> =
            self.context.secret_files.iter().filter_map(|path| path.real_path().ok()).collect();
        barred.push(self.context.home.path().into());
        let mut walker = WalkBuilder::new(folder);
        walker.standard_filters(false).git_ignore(honour_git).require_git(false).follow_links(true);
        walker.filter_entry(move |entry| !is_off_limits(entry, &barred));
        let mut found = Files::new();
        for entry in walker.build() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error)
                    if error
                        .io_error()
                        .is_some_and(|io| io.kind() != std::io::ErrorKind::NotFound) =>
                {
                    return Err(Error::Usage(format!(
                        "{error}. Make it readable, or have git ignore it."
                    )));
                }
                // A link that leads nowhere, or in a circle.
                Err(_) => continue,
            };
            let path = entry.path().strip_prefix(folder).unwrap_or(entry.path());
            if entry.file_type().is_some_and(|kind| kind.is_file())
                && !self.exclude.matched_path_or_any_parents(path, false).is_ignore()
            {
                found.insert(files::with_slashes(path), entry.into_path());
            }
        }
        Ok(found)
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
    pub fn for_build(&self, folder: &Folder, workload: Option<&str>) -> Result<Files> {
        let mut all = self.walk(&folder.path, true)?;
        all.retain(|path, _| !is_replaced(path));
        let is_package = folder.toml.uuid.is_some();
        // The workload and the smoke tests are the project's, and not those of a package that it
        // develops.
        let is_project = folder.path == self.project.folder.path;
        let workload = if is_project { workload } else { None };
        let artifacts = if is_project { &self.project.config.artifacts[..] } else { &[] };
        let tests: Vec<String> =
            artifacts.iter().filter_map(|artifact| artifact.check_options().smoke).collect();
        let mut chosen = workload.map(|file| self.with_siblings(&all, file)).unwrap_or_default();
        chosen.retain(|path, _| !tests.contains(path) || workload == Some(path));
        let (optional, core): (Files, Files) = all.into_iter().partition(|(path, _)| {
            !is_package || is_for_developers(top(path)) || tests.contains(path)
        });
        chosen.extend(core);
        take_mentioned(&mut chosen, optional)?;
        if !self.include.is_empty() {
            let asked =
                |path: &String| self.include.matched_path_or_any_parents(path, false).is_ignore();
            chosen.extend(
                self.walk(&folder.path, false)?.into_iter().filter(|(path, _)| asked(path)),
            );
        }
        Ok(chosen)
    }

    /// What a check gets: the smoke test, and the files that it or `args` name. Never the package's
    /// code.
    pub fn for_check(&self, smoke: Option<&str>, args: &[String]) -> Result<Listing> {
        let mut all = self.walk(&self.project.folder.path, true)?;
        all.retain(|path, _| {
            !["src", "ext"].contains(&top(path))
                && !is_replaced(path)
                && !path.ends_with("Project.toml")
        });
        let mut chosen = smoke.map(|file| self.with_siblings(&all, file)).unwrap_or_default();
        let named: BTreeSet<&str> = args
            .iter()
            .map(|arg| top(arg.rsplit('=').next().unwrap_or(arg).trim_start_matches("./")))
            .collect();
        chosen.extend(all.extract_if(.., |path, _| named.contains(top(path))));
        take_mentioned(&mut chosen, all)?;
        Ok(chosen.into_iter().map(|(path, file)| (path, Content::File(file))).collect())
    }
}

/// A package's project file without the tables that name folders on the user's machine.
pub(crate) fn portable_project(folder: &Folder) -> Result<Content> {
    let mut table = load(&folder.file, parse_table)?;
    table.retain(|key, _| !["sources", "workspace", "manifest"].contains(&key));
    Ok(Content::Bytes(table.to_string().into()))
}

pub(crate) fn digests(files: &Files) -> Result<BTreeMap<String, Digest>> {
    files.iter().map(|(path, file)| Ok((path.clone(), files::hash_file(file)?.sha256))).collect()
}
