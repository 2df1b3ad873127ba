//! What stands in for a sandbox on a machine that allows none: the build tree is moved aside, and
//! the install is compared before and after.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;
use jlkiln_dist::archive::{Listing, list_folder};
use jlkiln_dist::files::{self, FileLock};
use jlkiln_image::workspace;
use jlkiln_matrix::record::Bundle;
use jlkiln_runner::{Context, Result};

pub(super) struct WithoutSandbox {
    install: PathBuf,
    before: BTreeMap<String, Option<SystemTime>>,
    moved: Option<(PathBuf, FileLock)>,
}

fn times(folder: &Path) -> BTreeMap<String, Option<SystemTime>> {
    let mut listing = Listing::new();
    let _ = list_folder(&mut listing, "", folder);
    listing
        .into_iter()
        .map(|(name, content)| {
            (name, content.file().and_then(|file| file.metadata().ok()?.modified().ok()))
        })
        .collect()
}

impl WithoutSandbox {
    pub fn new(context: &Context, bundle: &Bundle, install: &Path) -> Result<Self> {
        let mut cover = Self { install: install.into(), before: times(install), moved: None };
        let workspace = Path::new(&bundle.build_root).parent().unwrap_or(Path::new("")).to_owned();
        if workspace.parent() == Some(&context.home.workspaces()) && workspace.exists() {
            let lock = context
                .lock(&workspace::lock_of(Path::new(&bundle.build_root)), "the same project")?;
            files::remove_tree(&workspace.with_extension("aside"))?;
            fs::rename(&workspace, workspace.with_extension("aside"))?;
            cover.moved = Some((workspace, lock));
        }
        Ok(cover)
    }

    /// A file in the install that the program made or changed.
    pub fn written(&self) -> Option<String> {
        times(&self.install)
            .into_iter()
            .find(|(name, time)| self.before.get(name) != Some(time))
            .map(|(name, _)| name)
    }
}

impl Drop for WithoutSandbox {
    fn drop(&mut self) {
        if let Some((workspace, _)) = &self.moved {
            let _ = files::remove_tree(workspace)
                .and_then(|()| fs::rename(workspace.with_extension("aside"), workspace));
        }
    }
}
