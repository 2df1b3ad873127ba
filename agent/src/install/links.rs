//! Paths that stay the same across updates, for programs that start Julia themselves.

use std::path::{Path, PathBuf};

use jlkiln_dist::client::install::{Installs, Receipt};
use jlkiln_dist::files;
use jlkiln_matrix::config::Kind;
use jlkiln_runner::launch::{launcher_path, library_path};
use jlkiln_runner::{Context, Result};
use serde::Serialize;

use super::launch::own_julia;

#[derive(Debug, Serialize)]
pub struct StablePaths {
    /// The sysimage, the library, or the script that starts the app.
    pub path: PathBuf,
    pub folder: PathBuf,
    /// The only Julia that may load the sysimage.
    pub julia: Option<PathBuf>,
}

fn folder(context: &Context, name: &str) -> PathBuf {
    context.home.links().join(name.to_ascii_lowercase())
}

impl StablePaths {
    /// Makes the paths lead to the install of `receipt`.
    pub fn point_at(context: &Context, receipt: &Receipt) -> Result<Self> {
        let bundle = &receipt.bundle;
        let platform = bundle.julia.platform;
        let links = folder(context, &bundle.name);
        let image = links.join("image");
        let installs = Installs::new(&context.home.installs(), &bundle.name)?;
        files::point_at_folder(&image, &installs.folder(receipt.archive))?;
        let mut julia = None;
        if let Some(prefix) = own_julia(context, receipt)? {
            files::point_at_folder(&links.join("julia"), &prefix)?;
            julia = Some(join(&links.join("julia"), platform.julia_path()));
        }
        let path = match bundle.kind {
            Kind::Sysimage => join(&image, platform.image_path()),
            Kind::App => join(&image, &launcher_path(&bundle.name, platform)),
            Kind::Library => join(&image, &library_path(&bundle.name)),
        };
        Ok(Self { path, folder: image, julia })
    }
}

/// With this system's own separator throughout.
fn join(folder: &Path, path: &str) -> PathBuf {
    folder.join(path).components().collect()
}

/// Removes the links, and their folder unless the user has put something else in it.
pub(super) fn remove(context: &Context, name: &str) -> Result<()> {
    let folder = folder(context, name);
    for link in [folder.join("image"), folder.join("julia")] {
        if link.is_symlink() {
            files::remove_tree(&link)?;
        }
    }
    let _ = std::fs::remove_dir(folder);
    Ok(())
}
