//! What git knows of a project.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jlkiln_matrix::Digest;
use jlkiln_matrix::job::Origin;
use jlkiln_matrix::lock::Lock;
use url::Url;

use super::Project;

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

/// What `git add --all` would leave in the index of the checkout `top`, and of those inside it.
pub(super) fn files_to_commit(top: &Path) -> Option<Vec<PathBuf>> {
    let listed = output(top, &["ls-files", "-z", "--cached", "--others", "--exclude-standard"])?;
    let mut files = Vec::new();
    for path in listed.split_terminator('\0').map(|name| top.join(name)) {
        if !path.is_symlink() && path.join(".git").exists() {
            files.extend(files_to_commit(&path)?);
        }
        files.push(path);
    }
    Some(files)
}

impl Project {
    /// What git prints in the project's folder, if it succeeds.
    pub fn git(&self, arguments: &[&str]) -> Option<String> {
        Some(output(&self.folder.path, arguments)?.trim().to_owned())
    }

    pub(crate) fn origin(&self, lock: &Lock) -> Origin {
        let changes = self.git(&["status", "--porcelain", "--", ".", ":!jlkiln.lock"]);
        Origin {
            project: self.name.clone(),
            repository: self.git(&["remote", "get-url", "origin"]).and_then(without_credentials),
            commit: self.git(&["rev-parse", "HEAD"]),
            dirty: changes.is_some_and(|changes| !changes.is_empty()),
            lock: Some(Digest::of(lock.to_text())),
        }
    }
}

/// `None` for a URL that is too damaged to tell where its password ends.
fn without_credentials(address: String) -> Option<String> {
    // A folder, or `git@host:path`, has no place for one.
    if !address.contains("://") || !address.contains('@') {
        return Some(address);
    }
    let mut url = Url::parse(&address).ok()?;
    url.set_username("").and(url.set_password(None)).ok()?;
    Some(String::from(url)).filter(|address| !address.contains('@'))
}

#[cfg(test)]
#[test]
fn a_remote_is_published_without_its_credentials() {
    for (remote, published) in [
        ("https://me:p%40ss@example.org/a/b.git", Some("https://example.org/a/b.git")),
        ("https://token@example.org/a/b", Some("https://example.org/a/b")),
        ("git@example.org:a/b.git", Some("git@example.org:a/b.git")),
        ("https://me:12/34@example.org/a", None),
        ("https://me:a/b@example.org/a", None),
    ] {
        assert_eq!(without_credentials(remote.into()).as_deref(), published);
    }
}
