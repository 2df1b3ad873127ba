//! Which of an image's files go in layers, since other images have them too.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use jlkiln_dist::archive::{Content, Listing};
use jlkiln_matrix::record::Share;
use jlkiln_runner::host::PLATFORM;

use super::{Files, Linked, path_of};
use crate::environment::Build;
use crate::workspace::Dependency;
use crate::workspace::packed_layers::LayerFiles;

/// Less than this is not worth a download of its own.
const SMALLEST_LAYER: u64 = 5_000_000;
/// How many of the largest shares a record names.
const SHARES: usize = 5;

/// What a file belongs to.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Artifact {
        name: String,
        hash: String,
    },
    Julia,
    /// The sources and the machine code of the packages that the user does not edit.
    Dependencies,
    Image,
    Project,
}

impl Origin {
    fn name(&self) -> &str {
        match self {
            Self::Artifact { name, .. } => name,
            Self::Julia => "Julia",
            Self::Dependencies => "dependencies",
            Self::Image => "the image",
            Self::Project => "the project's files",
        }
    }
}

/// An image's files, by their origin.
pub(crate) struct Sorted(BTreeMap<Origin, Listing>);

impl Sorted {
    pub fn new(
        build: &Build<'_>,
        dependencies: &[Dependency],
        linked: &Linked,
        files: &Files,
    ) -> Self {
        let artifacts = dependencies.iter().flat_map(|dependency| &dependency.artifacts);
        let names: BTreeMap<String, &String> = artifacts.map(|it| (it.hash(), &it.name)).collect();
        let artifact_of = |path: &str| {
            let (hash, _) = path.strip_prefix("depot/artifacts/")?.split_once('/')?;
            Some(Origin::Artifact { name: names.get(hash)?.to_string(), hash: hash.into() })
        };
        let donors = origins_of_donors(build, linked);
        let donor_of = |path: &str| {
            let library = path.trim_end_matches(".paths").trim_end_matches(".home");
            donors.get(library).cloned()
        };

        let mut sorted: BTreeMap<Origin, Listing> = BTreeMap::new();
        for (path, content) in &files.listing {
            let origin = artifact_of(path).or_else(|| donor_of(path)).unwrap_or(match path {
                _ if files.julias_own.contains(path) => Origin::Julia,
                _ if PLATFORM.is_part_of_image(path) => Origin::Image,
                _ if build.workspace.is_private(Path::new(path)) => Origin::Project,
                _ if path.starts_with("depot/") => Origin::Dependencies,
                _ => Origin::Project,
            });
            sorted.entry(origin).or_default().insert(path.clone(), content.clone());
        }
        Self(sorted)
    }

    pub fn largest(&self) -> Vec<Share> {
        let share =
            |(origin, files): (&Origin, _)| Share { name: origin.name().into(), size: size(files) };
        let mut shares: Vec<Share> = self.0.iter().map(share).collect();
        shares.sort_by_key(|share| Reverse(share.size));
        shares.truncate(SHARES);
        shares
    }

    /// The files of the image's own archive, and those of each layer.
    pub fn split(mut self) -> (Listing, Vec<LayerFiles>) {
        let mut own = self.0.remove(&Origin::Project).unwrap_or_default();
        own.extend(self.0.remove(&Origin::Image).unwrap_or_default());
        let mut dependencies = self.0.remove(&Origin::Dependencies).unwrap_or_default();
        let mut layers = Vec::new();
        for (origin, listing) in self.0 {
            let name = origin.name().into();
            match origin {
                _ if size(&listing) < SMALLEST_LAYER => dependencies.extend(listing),
                Origin::Artifact { hash, .. } => {
                    layers.push(LayerFiles { name, artifact: Some(hash), listing })
                }
                _ => layers.push(LayerFiles { name, artifact: None, listing }),
            }
        }
        // A sysimage with no large artifact stays one file, which `tar` or Pkg alone can install.
        if layers.is_empty() || size(&dependencies) < SMALLEST_LAYER {
            own.extend(dependencies);
        } else {
            let name = Origin::Dependencies.name().into();
            layers.push(LayerFiles { name, artifact: None, listing: dependencies });
        }
        (own, layers)
    }
}

fn size(listing: &Listing) -> u64 {
    listing.values().map(Content::size).sum()
}

/// By each donor's path in the bundle.
fn origins_of_donors(build: &Build<'_>, linked: &Linked) -> BTreeMap<String, Origin> {
    let Build { workspace, toolchain, job, .. } = build;
    let origin = |source: &Path| match source.strip_prefix(workspace.bundle()) {
        Ok(place) if place.starts_with("depot") && !workspace.is_private(place) => {
            Origin::Dependencies
        }
        Err(_) if source.starts_with(&toolchain.prefix) => Origin::Dependencies,
        _ => Origin::Image,
    };
    let of_stock =
        if job.options.kind.carries_julia() { Origin::Julia } else { Origin::Dependencies };
    let donors = linked.contents.donors.iter().map(|donor| {
        let source = donor.source.as_ref().map(|source| build.local_path(source));
        (path_of(donor), source.map_or(of_stock.clone(), |source| origin(&source)))
    });
    donors.collect()
}
