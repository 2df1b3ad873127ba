//! The `Artifacts.toml` by which Pkg alone can install an image.

use std::collections::{BTreeMap, BTreeSet};

use jlkiln_matrix::system::os::Platform;
use jlkiln_matrix::{Blob, Digest, Status};
use serde::Serialize;
use url::Url;

use super::Site;
use crate::index::Download;
use crate::store::layout;

const PREFACE: &str = "\
# Written by jlkiln. Each entry passed wherever it was checked.
# An entry with `layers` is whole only once install_image.jl, beside this file, has added those.
";

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Binding<'a> {
    git_tree_sha1: &'a str,
    os: &'static str,
    arch: &'static str,
    libc: Option<&'static str>,
    lazy: bool,
    download: [Source; 1],
    /// Pkg passes over these. `install_image.jl` adds them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    layers: Vec<Layer>,
}

#[derive(Serialize)]
struct Layer {
    parts: Vec<Source>,
}

#[derive(Serialize)]
struct Source {
    url: String,
    sha256: Digest,
}

/// Pkg cannot tell distributions or drivers apart, so an image is listed only if no cell speaks
/// against it.
pub(super) fn render(site: &Site<'_>) -> String {
    let Site { rows, retired, index, .. } = site;
    let address = &index.store.url;
    let mut entries: Vec<_> = rows.iter().filter_map(|row| row.last_good).collect();
    entries.sort_by_key(|entry| entry.verdict.sequence);
    let doubted: BTreeSet<_> =
        rows.iter().chain(retired).flat_map(|row| row.failed_builds(Status::is_negative)).collect();

    let mut newest = BTreeMap::new();
    for entry in entries.iter().filter(|entry| !doubted.contains(&entry.verdict.build)) {
        let (Some(build), Some(download)) = (entry.build, entry.offered()) else { continue };
        let cuda = build.target.cuda.map(|cuda| format!("-cuda-{cuda}")).unwrap_or_default();
        let name = format!("{}-julia-{}{cuda}", build.target.artifact, build.julia);
        newest.insert((name, build.target.platform), download);
    }
    let base = Url::from_file_path(address).map_or_else(|()| address.to_owned(), String::from);
    let mut bindings: BTreeMap<String, Vec<Binding<'_>>> = BTreeMap::new();
    let address_of = |key: String| site.remote_address(&key).unwrap_or(format!("{base}/{key}"));
    for ((name, platform), download) in newest {
        bindings.entry(name).or_default().push(binding(platform, download, &address_of));
    }
    let body = toml::to_string(&bindings).expect("plain data");
    format!("{PREFACE}\n{body}")
}

fn binding<'a>(
    platform: Platform,
    download: &'a Download,
    address_of: &dyn Fn(String) -> String,
) -> Binding<'a> {
    let (os, arch, libc) = match platform {
        Platform::LinuxX64 => ("linux", "x86_64", Some("glibc")),
        Platform::LinuxArm64 => ("linux", "aarch64", Some("glibc")),
        Platform::WindowsX64 => ("windows", "x86_64", None),
    };
    let source = |key_of: fn(Digest) -> String, blob: &Blob| Source {
        url: address_of(key_of(blob.sha256)),
        sha256: blob.sha256,
    };
    let layer = |parts: &Vec<Blob>| Layer {
        parts: parts.iter().map(|part| source(layout::layer, part)).collect(),
    };
    Binding {
        git_tree_sha1: &download.tree_sha1,
        os,
        arch,
        libc,
        lazy: true,
        download: [source(layout::archive, &download.archive)],
        layers: download.layers.iter().map(layer).collect(),
    }
}
