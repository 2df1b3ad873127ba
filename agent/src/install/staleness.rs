//! Having an image notice that it has other code than the project in use.
//!
//! Only Julia knows which environment is active, so a sysimage does the comparing itself, in
//! `runtime/Staleness.jl`.

use std::path::Path;
use std::process::Command;

use jlkiln_dist::client::install::Receipt;
use jlkiln_dist::files;
use jlkiln_image::programs;
use jlkiln_image::protocol::check::{CompareFormat1, ComparedFiles};
use jlkiln_matrix::Digest;
use jlkiln_matrix::pkg::file_names::is_environment_file;
use jlkiln_runner::{Context, Result};

use crate::project::Folder;

/// Tells the sysimage that `julia` starts from `folder` what to do if it is stale.
pub(super) fn instruct(
    context: &Context,
    julia: &mut Command,
    receipt: &Receipt,
    folder: &Path,
    allow_stale: bool,
) -> Result<()> {
    julia.env("JLKILN_STALE", if allow_stale { "allow" } else { "refuse" });
    julia.env("JLKILN_TREES", Vec::from_iter(receipt.trees.iter().cloned()).join(" "));
    if receipt.bundle.format > 1 {
        return Ok(());
    }
    // An image of format 1 only warns, and does so unless it has this variable. That must do in a
    // home that is read-only.
    let Ok(programs) = programs::install(context) else { return Ok(()) };
    let developed = ComparedFiles::of(&receipt.code);
    let request = CompareFormat1 { name: &receipt.bundle.name, root: folder, developed };
    let request = toml::to_string(&request).map_err(std::io::Error::other)?;
    let file = programs.join(format!("{}.toml", Digest::of(&request).short()));
    if !file.exists() {
        files::replace(&file, request.as_bytes())?;
    }
    julia.env("JLKILN_COMPARED", "1").env("JLKILN_REQUEST", file);
    julia.arg("--load").arg(programs.join("bin/compare_format_1.jl"));
    Ok(())
}

/// An app uses no environment but its own. Whoever starts it in its project's folder may have
/// forgotten to build it again, which is worth a warning.
pub(super) fn warn_in_own_project(context: &Context, receipt: &Receipt) {
    let Ok(Some(folder)) = Folder::find(Path::new(".")) else { return };
    let mut packages = receipt.packages.iter();
    let Some(package) = packages.find(|it| Some(&it.uuid) == folder.toml.uuid.as_ref()) else {
        return;
    };
    let has_changed = |(path, digest): &(&String, &Digest)| {
        let file = files::hash_file(&folder.path.join(path));
        !is_environment_file(path) && !file.is_ok_and(|file| file.sha256 == **digest)
    };
    if let Some((path, _)) = receipt.code.get(&package.name).into_iter().flatten().find(has_changed)
    {
        context.warn(format_args!(
            "{}: {path} is not the file that the image was built from. \
             To start the app of these sources, run `jlkiln run` and `jlkiln fetch {}`.",
            package.name, receipt.bundle.name
        ));
    }
}
