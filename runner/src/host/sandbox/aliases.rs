//! Folders that a child knows by other paths than this machine does.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// Every alias lies in this folder. Each Linux has it, few use it, and only root can put anything
/// there, so a path that a program has kept leads nowhere on its user's machine.
pub const ALIAS_ROOT: &str = "/var/opt";

#[derive(Clone, Debug)]
pub(super) struct Alias {
    pub outside: PathBuf,
    pub inside: PathBuf,
}

#[derive(Clone, Debug, Default)]
pub struct Aliases(pub(super) Vec<Alias>);

fn moved(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.components().chain(path.strip_prefix(from).ok()?.components()).collect())
}

impl Aliases {
    /// The child's name for `path`.
    pub fn inside(&self, path: &Path) -> PathBuf {
        let found = self.0.iter().find_map(|alias| moved(path, &alias.outside, &alias.inside));
        found.unwrap_or_else(|| path.into())
    }

    /// This machine's name for a path that the child gave.
    pub fn outside(&self, path: &Path) -> PathBuf {
        let found = self.0.iter().find_map(|alias| moved(path, &alias.inside, &alias.outside));
        found.unwrap_or_else(|| path.into())
    }

    /// For an argument or a variable, which may be a path or a list of them.
    pub(super) fn rename(&self, word: &OsStr) -> OsString {
        if self.0.is_empty() {
            return word.into();
        }
        let paths = std::env::split_paths(word).map(|path| self.inside(&path));
        std::env::join_paths(paths).unwrap_or_else(|_| word.into())
    }
}

#[cfg(all(test, unix))]
#[test]
fn only_whole_folders_are_renamed() {
    let aliases = Aliases(vec![Alias { outside: "/home/a b".into(), inside: "/x".into() }]);
    let list = aliases.rename("/home/a b:/home/a b/c:/home/a bc/::@stdlib".as_ref());
    assert_eq!(list, "/x:/x/c:/home/a bc/::@stdlib");
    assert_eq!(aliases.outside(Path::new("/x/c")), Path::new("/home/a b/c"));
}
