//! Noticing that an image is older than the project in use. Julia itself runs the image's packages
//! whatever the project says, and gives no warning.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use jlkiln_dist::files;
use jlkiln_dist::install::Receipt;
use jlkiln_matrix::project::{Manifest, Package};

use crate::project;
use crate::project::Folder;
use crate::{Context, Error, Result};

/// The project that Julia will activate, or else the one that the user stands in.
fn project_in_use(arguments: &[OsString]) -> Option<Folder> {
    let options = arguments
        .iter()
        .filter_map(|argument| argument.to_str())
        .take_while(|argument| *argument != "--");
    let named =
        options.filter_map(|option| option.strip_prefix("--project=").map(String::from)).last();
    let named = named
        .or_else(|| std::env::var("JULIA_PROJECT").ok())
        .filter(|name| !name.is_empty() && name != "@.");
    let find = |path: &Path| Folder::find(path).ok().flatten();
    match named.map(PathBuf::from) {
        Some(path) if path.is_file() => find(&std::path::absolute(path).ok()?.with_file_name("")),
        Some(path) => find(&path),
        None => std::env::current_dir().ok()?.ancestors().find_map(find),
    }
}

fn changed_file(receipt: &Receipt, package: &Package, folder: &Path) -> Option<String> {
    let name = &package.name;
    let Some(digests) = receipt.code.get(name) else {
        return Some(format!(
            "{name} is developed in {}, and the image has the released {}",
            folder.display(),
            package.label()
        ));
    };
    let differs = |file: &String| {
        files::hash_file(&folder.join(file)).ok().map(|blob| blob.sha256).as_ref()
            != digests.get(file)
    };
    digests
        .keys()
        .find(|file| differs(file))
        .map(|file| format!("{name}: {file} is not the file that the image was built from"))
}

/// An image of a working copy is taken for the release that has its version.
fn other_release(in_image: &Package, wanted: &Package) -> Option<String> {
    let is_same_tree = in_image.tree.is_none() || in_image.tree == wanted.tree;
    if in_image.version == wanted.version && is_same_tree {
        return None;
    }
    let name = &in_image.name;
    Some(format!(
        "{name}: the manifest has {}, and the image another, {}",
        wanted.label(),
        in_image.label()
    ))
}

/// An app may be run on any project, its own too, so other sources there are only worth a warning.
pub(super) fn warn_in_own_project(context: &Context, receipt: &Receipt) {
    let Ok(Some(folder)) = Folder::find(Path::new(".")) else { return };
    let is_own = |package: &&Package| {
        Some(&package.uuid) == folder.toml.uuid.as_ref() && receipt.code.contains_key(&package.name)
    };
    let Some(package) = receipt.packages.iter().find(is_own) else { return };
    if let Some(change) = changed_file(receipt, package, &folder.path) {
        let name = &receipt.bundle.name;
        context.warn(format_args!(
            "{change}. To start the app of these sources, \
             run `jlkiln run` and `jlkiln fetch {name}`."
        ));
    }
}

/// Fails if the project in use has other versions or sources of the image's packages.
pub(super) fn refuse(receipt: &Receipt, arguments: &[OsString]) -> Result<()> {
    let Some(folder) = project_in_use(arguments) else { return Ok(()) };
    let in_image = |uuid: &str| {
        receipt.packages.iter().find(|package| package.uuid == uuid && !package.is_stdlib())
    };
    let mut developed: Vec<(&Package, PathBuf)> = Vec::new();
    developed.extend(
        folder
            .toml
            .uuid
            .as_deref()
            .and_then(in_image)
            .map(|package| (package, folder.path.clone())),
    );
    for (name, source) in &folder.toml.sources {
        let package = folder.toml.deps.get(name).and_then(|uuid| in_image(uuid));
        developed.extend(package.zip(source.path.as_ref().map(|path| folder.path.join(path))));
    }
    let mut differences = Vec::new();
    if let Some(file) = folder.manifest_file(Some(&receipt.bundle.julia.version)) {
        let manifest = project::load(&file, Manifest::parse)?;
        for wanted in manifest.packages.iter().filter(|package| !package.is_stdlib()) {
            let Some(package) = in_image(&wanted.uuid) else { continue };
            match &wanted.path {
                Some(path) => developed.push((package, file.with_file_name("").join(path))),
                None => differences.extend(other_release(package, wanted)),
            }
        }
    }
    differences.extend(
        developed.iter().filter_map(|(package, path)| changed_file(receipt, package, path)),
    );
    differences.sort();
    differences.dedup();
    if differences.is_empty() {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "the image `{}` is stale for the project in {} (stale-sysimage), \
         and Julia would silently run its old code:\n  {}\n\
         Run `jlkiln run` and `jlkiln fetch {0}`, or pass `--allow-stale`.",
        receipt.bundle.name,
        folder.path.display(),
        differences.join("\n  ")
    )))
}
