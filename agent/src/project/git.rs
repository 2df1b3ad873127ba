//! What git knows of a project.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jlkiln_matrix::Digest;
use jlkiln_matrix::pkg::lock::Lock;
use jlkiln_matrix::record::job::{Origin, Revision};
use jlkiln_matrix::text::urls;
use jlkiln_matrix::version::Version;

use super::{Project, sources};

/// Git gets no other variables, so no credential.
const VARIABLES: [&str; 6] =
    ["PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "USERPROFILE", "SystemRoot"];

/// What git prints in `folder`, if it succeeds.
pub(super) fn output(folder: &Path, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("git");
    command.arg("--no-optional-locks").arg("-C").arg(folder).args(arguments);
    command.env_clear().stdin(Stdio::null());
    command.envs(VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).into())
}

fn list_files(folder: &Path, options: &[&str]) -> Option<Vec<String>> {
    let listed = output(folder, &[&["ls-files", "-z"], options].concat())?;
    Some(listed.split_terminator('\0').map(String::from).collect())
}

/// The files that were added to the checkout `top`, and to its submodules. With `has_untracked`,
/// also those that `git add --all` would add.
pub(super) fn files(top: &Path, has_untracked: bool) -> Option<Vec<PathBuf>> {
    let options = ["--cached", "--others", "--exclude-standard"];
    let mut found = Vec::new();
    for name in list_files(top, if has_untracked { &options } else { &options[..1] })? {
        let path = top.join(name);
        if !path.is_symlink() && path.join(".git").exists() {
            found.extend(files(&path, has_untracked)?);
        }
        found.push(path);
    }
    Some(found)
}

impl Project {
    /// What git prints in the project's folder, if it succeeds.
    pub fn git(&self, arguments: &[&str]) -> Option<String> {
        Some(output(&self.folder.path, arguments)?.trim().to_owned())
    }

    pub(crate) fn commit(&self) -> Option<String> {
        self.git(&["rev-parse", "HEAD"])
    }

    pub(crate) fn origin(&self, lock: &Lock) -> Origin {
        Origin {
            project: self.name.clone(),
            repository: self.git(&["remote", "get-url", "origin"]).and_then(public_remote),
            commit: self.commit(),
            dirty: self.is_dirty(),
            lock: Some(Digest::of(lock.to_text())),
        }
    }

    /// Whether a build may get other files than those of the last commit.
    fn is_dirty(&self) -> bool {
        let status = ["status", "--porcelain", "--untracked-files=no", "--", ".", ":!jlkiln.lock"];
        let untracked = list_files(&self.folder.path, &["--others", "--exclude-standard"]);
        self.git(&status).is_some_and(|changes| !changes.is_empty())
            || sources::names_any(self, &untracked.unwrap_or_default())
    }

    /// The project's folder in the commit that `name` stands for.
    pub(crate) fn revision(&self, name: &str) -> Option<Revision> {
        let hashes =
            self.git(&["rev-parse", &format!("{name}^{{commit}}"), &format!("{name}:./")])?;
        let (commit, tree) = hashes.split_once('\n')?;
        Some(Revision { commit: commit.into(), tree: tree.into() })
    }

    /// The project's last few releases, by its tags. A store has learnt of earlier ones before.
    pub(crate) fn releases(&self) -> BTreeMap<Version, Revision> {
        const COUNT: usize = 3;
        let Some(Ok(present)) = self.folder.toml.version.as_ref().map(|it| it.parse::<Version>())
        else {
            return BTreeMap::new();
        };
        let tags = self.git(&["tag", "--list"]).unwrap_or_default();
        let with_prefix = |prefix: &str| -> BTreeMap<Version, &str> {
            let version = |tag: &str| tag.strip_prefix(prefix)?.parse().ok();
            tags.lines().filter_map(|tag| Some((version(tag)?, tag))).collect()
        };
        // TagBot puts the name in front where a repository holds several packages.
        let forms = [&format!("{}-v", self.name), "v", ""].map(with_prefix);
        let tags = forms.into_iter().find(|tags| !tags.is_empty()).unwrap_or_default();
        let last = tags.into_iter().rev().filter(|(version, _)| *version <= present).take(COUNT);
        last.filter_map(|(version, tag)| {
            Some((version, self.revision(&format!("refs/tags/{tag}"))?))
        })
        .collect()
    }
}

/// `None` for a URL that is too damaged to tell where its password ends.
fn public_remote(address: String) -> Option<String> {
    let public = urls::without_credentials(&address);
    let may_hold_password = public.starts_with("http") && public.contains('@');
    (!may_hold_password).then_some(public)
}

#[cfg(test)]
#[test]
fn a_remote_is_published_without_its_credentials() {
    for (remote, published) in [
        ("https://me:p%40ss@example.org/a/b.git", Some("https://example.org/a/b.git")),
        ("https://token@example.org/a/b", Some("https://example.org/a/b")),
        ("git@example.org:a/b.git", Some("git@example.org:a/b.git")),
        ("https://me:12/34@example.org/a", None),
        ("https://me:a/b@example.org/a", Some("https://example.org/a")),
    ] {
        assert_eq!(public_remote(remote.into()).as_deref(), published);
    }
}
