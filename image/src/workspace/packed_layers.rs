//! Packing each layer only once on a machine.

use std::path::Path;

use fs_err as fs;
use jlkiln_dist::archive::{self, Effort, Listing, layer_file};
use jlkiln_dist::client::install::USED_FILE;
use jlkiln_dist::files;
use jlkiln_dist::files::snapshot::{Snapshot, Stamp};
use jlkiln_matrix::Digest;
use jlkiln_matrix::digest::Layer;
use jlkiln_runner::job::JobFiles;
use jlkiln_runner::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::Workspace;

/// In a layer's folder.
pub(super) const PARTS: &str = "parts";
const NOTE: &str = "layer.json";

/// The files of a layer, before they are packed.
pub(crate) struct LayerFiles {
    pub name: String,
    /// The hash of the artifact that they are.
    pub artifact: Option<String>,
    pub listing: Listing,
}

#[derive(Serialize, Deserialize)]
struct Note {
    layer: Layer,
    parts: Snapshot,
}

pub(crate) struct Packer<'a> {
    pub context: &'a Context,
    pub job_files: &'a JobFiles<'a>,
    pub workspace: &'a Workspace,
    pub effort: Effort,
    /// Whether to do without all that earlier builds have left.
    pub is_fresh: bool,
}

impl Packer<'_> {
    /// Leaves the layer's parts among the job's results. It may leave out those that are published.
    pub fn pack(&self, files: LayerFiles) -> Result<Layer> {
        let tree = self.tree_of(&files)?;
        let paths = Vec::from_iter(files.listing.keys());
        let id = Digest::of_json(&(&tree, paths, self.effort as u8, env!("CARGO_PKG_VERSION")));
        let folder = self.context.home.packed_layers().join(id.short());
        let _lock = self.context.lock(&folder.with_extension("lock"), &files.name)?;
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(USED_FILE), "")?;

        let parts = folder.join(PARTS);
        let note: Option<Note> = read(&folder.join(NOTE)).filter(|_| !self.is_fresh);
        let named =
            |layer| Layer { name: files.name.clone(), artifact: files.artifact.clone(), ..layer };
        let layer = match note {
            Some(note) if note.parts == Snapshot::of(&parts)? => note.layer,
            Some(note) if self.job_files.is_published(&note.layer) => return Ok(named(note.layer)),
            _ => self.pack_anew(&files, &tree, &folder)?,
        };
        for part in &layer.parts {
            self.job_files.put_part(*part, &parts.join(layer_file(part.sha256)))?;
        }
        Ok(named(layer))
    }

    fn pack_anew(&self, files: &LayerFiles, tree: &str, folder: &Path) -> Result<Layer> {
        let LayerFiles { name, listing, .. } = files;
        self.context.check_cancelled()?;
        let parts = folder.join(PARTS);
        files::remove_tree(&parts)?;
        fs::create_dir_all(&parts)?;
        let layer = archive::pack_layer(name, self.effort, listing, &parts, Layer::PART_SIZE)?;
        // Other projects go by the tree.
        if layer.tree_sha1 != tree {
            let fault =
                format!("{name} was changed behind jlkiln's back. Run again with `--force`.");
            return Err(Error::Infrastructure(fault));
        }
        let note = Note { layer, parts: Snapshot::of(&parts)? };
        write(&folder.join(NOTE), &note)?;
        Ok(note.layer)
    }

    /// An artifact's files are as they were pinned, so they are read only once.
    fn tree_of(&self, files: &LayerFiles) -> Result<String> {
        let Some(hash) = &files.artifact else { return Ok(archive::tree_sha1(&files.listing)?) };
        let mut stamps = Vec::new();
        for (path, content) in &files.listing {
            let stamp = content.file().map(|file| Stamp::of(&fs::metadata(file)?)).transpose()?;
            stamps.push((path, content.file(), stamp));
        }
        let stamps = Digest::of_json(&stamps);
        let note = self.workspace.path().join("artifact-trees").join(hash);
        if let Some((noted, tree)) = read::<(Digest, String)>(&note)
            && noted == stamps
        {
            return Ok(tree);
        }
        let tree = archive::tree_sha1(&files.listing)?;
        write(&note, &(stamps, &tree))?;
        Ok(tree)
    }
}

fn read<T: serde::de::DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

fn write(file: &Path, value: &impl Serialize) -> Result<()> {
    Ok(files::replace(file, &serde_json::to_vec(value).map_err(std::io::Error::other)?)?)
}
