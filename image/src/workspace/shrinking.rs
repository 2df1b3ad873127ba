//! Making the caches of a machine that is thrown away fit to be saved for the next one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jlkiln_dist::files;
use jlkiln_matrix::Digest;
use jlkiln_runner::host::tree;
use jlkiln_runner::inspect::binary::file_name;
use jlkiln_runner::{Context, Result};

use super::caches::published_keys;
use super::eviction::{caches_under, layer_entry, remove, workspace_entry};
use super::packed_layers::PARTS;

/// Removes credentials, and what has not been used `since` or is quick to make again. Then artifacts
/// go, the largest first, until the Julias and the caches have at most `limit` bytes.
///
/// It returns a digest of what is left, which an edit of the project does not change. `None` means
/// that there is nothing to save, or too much.
pub fn shrink_caches(context: &Context, since: SystemTime, limit: u64) -> Result<Option<Digest>> {
    let home = &context.home;
    for name in ["servers", "clones", "registries"] {
        files::remove_tree(&home.depot().join(name))?;
    }
    files::remove_tree(&home.checked_layers())?;
    let workspaces = caches_under(&home.workspaces()).map(workspace_entry);
    let packed = caches_under(&home.packed_layers()).map(layer_entry);
    for entry in workspaces.chain(packed).filter(|entry| entry.used < since) {
        remove(context, &entry.path);
    }
    // The note of each says which parts it has, and the store has those.
    for layer in caches_under(&home.packed_layers()) {
        files::remove_tree(&layer.join(PARTS))?;
    }
    let workspaces: Vec<PathBuf> = caches_under(&home.workspaces()).collect();
    keep_only_used_artifacts(context, &workspaces)?;

    let folders = [home.toolchains(), home.workspaces(), home.depot()];
    let mut size: u64 = folders.iter().map(|folder| tree::size_on_disk(folder)).sum();
    let mut artifacts: Vec<(u64, PathBuf)> =
        artifacts(context).map(|it| (tree::size(&it), it)).collect();
    artifacts.sort();
    while size > limit {
        let Some((largest, folder)) = artifacts.pop() else { return Ok(None) };
        files::remove_tree(&folder)?;
        size -= largest;
    }

    let julias = tree::entries(&home.toolchains()).filter(|julia| julia.is_dir());
    let packages = tree::entries(&home.depot().join("packages")).flat_map(|it| tree::entries(&it));
    let folders = julias.chain(packages).chain(artifacts.into_iter().map(|(_, folder)| folder));
    let names: BTreeSet<String> = folders.map(|folder| file_name(&folder)).collect();
    let caches: BTreeSet<_> =
        workspaces.iter().map(|it| (file_name(it), published_keys(it))).collect();
    Ok((!names.is_empty()).then(|| Digest::of_json(&(names, caches))))
}

fn artifacts(context: &Context) -> impl Iterator<Item = PathBuf> + use<> {
    tree::entries(&context.home.depot().join("artifacts"))
}

/// The depot keeps those that one of `workspaces` has, and the workspaces keep none.
fn keep_only_used_artifacts(context: &Context, workspaces: &[PathBuf]) -> Result<()> {
    let is_bundle = |folder: &PathBuf| file_name(folder).starts_with("bundle");
    let bundles = workspaces.iter().flat_map(|it| tree::entries(it)).filter(is_bundle);
    let copies: Vec<PathBuf> = bundles.map(|bundle| bundle.join("depot/artifacts")).collect();
    let is_used = |artifact: &Path| copies.iter().any(|it| it.join(file_name(artifact)).exists());
    // A build that failed while it downloaded has none yet, and the next wants those that came.
    if copies.iter().any(|folder| folder.exists()) {
        artifacts(context).filter(|it| !is_used(it)).try_for_each(|it| files::remove_tree(&it))?;
    }
    Ok(copies.iter().try_for_each(|folder| files::remove_tree(folder))?)
}
