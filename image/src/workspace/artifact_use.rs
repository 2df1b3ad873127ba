//! Seeing which lazy artifacts a build's processes ask for.
//!
//! Julia looks for an artifact in each depot in turn. A depot that comes before the bundle's has a
//! link for each lazy one, which leads nowhere. So Julia goes on to the real folder, and the system
//! notes the time at which the link was followed. That works in any process, and changes none.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_runner::Result;
use jlkiln_runner::host::tree;
use jlkiln_runner::inspect::binary::file_name;

use super::{Dependency, Workspace};

pub(crate) struct ArtifactUse {
    depot: PathBuf,
}

impl ArtifactUse {
    pub fn of(workspace: &Workspace) -> Self {
        Self { depot: workspace.path().join("watching-depot") }
    }

    pub fn depot(self) -> PathBuf {
        self.depot
    }

    fn links(&self) -> PathBuf {
        self.depot.join("artifacts")
    }

    /// It has a file for each artifact that was asked for outside a workload.
    fn notes(&self) -> PathBuf {
        self.depot.join("used")
    }

    /// Lays the links. They go again with [`Self::stop`], since copying one counts as following it.
    pub fn watch(&self, dependencies: &[Dependency]) -> Result<()> {
        // A cache's bytes depend on which of the depots exist, so this one always does.
        fs::create_dir_all(self.links())?;
        let artifacts = dependencies.iter().flat_map(|dependency| &dependency.artifacts);
        for artifact in artifacts.filter(|artifact| artifact.is_optional) {
            let link = self.links().join(artifact.hash());
            if !link.is_symlink() {
                lay(&link)?;
            }
        }
        Ok(())
    }

    pub fn stop(&self) -> Result<()> {
        self.by_packages()?;
        Ok(files::remove_tree(&self.links())?)
    }

    /// Windows and a disk that is mounted with `noatime` show nothing.
    pub fn can_be_seen(&self) -> bool {
        let link = self.depot.join("trial");
        lay(&link).is_ok() && !link.exists() && was_followed(&link)
    }

    /// The hashes of all that build scripts, precompiling and loading have asked for. An earlier
    /// build counts too, since its caches may hold the path of one.
    pub fn by_packages(&self) -> Result<BTreeSet<String>> {
        for hash in self.followed() {
            files::replace(&self.notes().join(&hash), b"")?;
            lay(&self.links().join(hash))?;
        }
        Ok(tree::entries(&self.notes()).map(|note| file_name(&note)).collect())
    }

    /// Runs `workload`, and also returns the hashes of those that it asked for.
    pub fn during<T>(&self, workload: impl FnOnce() -> Result<T>) -> Result<(T, BTreeSet<String>)> {
        self.by_packages()?;
        let result = workload()?;
        let used = self.followed();
        used.iter().try_for_each(|hash| lay(&self.links().join(hash)))?;
        Ok((result, used))
    }

    fn followed(&self) -> BTreeSet<String> {
        let followed = tree::entries(&self.links()).filter(|link| was_followed(link));
        followed.map(|link| file_name(&link)).collect()
    }
}

/// Makes `link` anew. By default, Linux notes a visit only if the last one is older than the link.
fn lay(link: &Path) -> io::Result<()> {
    files::optional(fs::remove_file(link))?;
    fs::create_dir_all(link.with_file_name(""))?;
    files::link(Path::new("nowhere"), link)?;
    let never = filetime::FileTime::zero();
    files::optional(filetime::set_symlink_file_times(link, never, never)).map(drop)
}

fn was_followed(link: &Path) -> bool {
    let visited = link.symlink_metadata().and_then(|link| link.accessed());
    visited.is_ok_and(|time| time != UNIX_EPOCH)
}

#[cfg(all(test, unix))]
#[test]
fn what_a_workload_asks_for_is_forgotten_and_what_a_package_does_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let watcher = ArtifactUse { depot: folder.path().into() };
    assert!(watcher.can_be_seen(), "the temporary folder is mounted with noatime");
    ["early", "late", "never"].iter().for_each(|it| lay(&watcher.links().join(it)).unwrap());
    let ask = |hash: &str| watcher.links().join(hash).is_dir();
    ask("early");
    let (is_found, used) = watcher.during(|| Ok(ask("late"))).unwrap();
    assert_eq!((is_found, used), (false, ["late".into()].into()));
    assert_eq!(watcher.by_packages().unwrap(), ["early".into()].into());
}
