//! The licences of the Julia in a download. Packages and artifacts bring their own.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::sync::LazyLock;

use jlkiln_dist::archive::{Content, Listing, list_folder};
use jlkiln_dist::files::RealPath;
use jlkiln_runner::Result;
use jlkiln_runner::host::PLATFORM;
use jlkiln_runner::inspect::binary::file_name;
use jlkiln_runner::toolchain::{Toolchain, conda};
use serde::Deserialize;

/// Each SPDX id in `components.toml`, with its text.
const TEXTS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/licence_texts.rs"));

const PREFACE: &str = "\
This download holds code of the projects below. The text of each licence is in this folder, and any
subfolder has a project's own files. The licences of Julia packages and their artifacts are in their
folders, under dev/ and depot/.
";

#[derive(Deserialize)]
struct Component {
    name: String,
    files: Vec<String>,
    licence: String,
    copyright: String,
    source: Option<String>,
}

static COMPONENTS: LazyLock<Vec<Component>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        component: Vec<Component>,
    }
    toml::from_str::<File>(include_str!("components.toml")).expect("a test reads it").component
});

impl Component {
    fn covers(&self, name: &str) -> bool {
        self.files.iter().any(|start| name.starts_with(start))
    }
}

/// The folder `licenses/`, for an image and the files of `runtime`, which come from `toolchain`.
pub(super) fn texts(toolchain: &Toolchain, runtime: &Listing) -> Result<Listing> {
    let stock_image = toolchain.stock_image().real_path()?;
    let mut files: BTreeSet<&Path> = runtime.values().filter_map(Content::file).collect();
    files.insert(&stock_image);
    let paths = runtime.keys().map(String::as_str).chain([PLATFORM.image_path()]);
    let mut unlisted: BTreeSet<String> = paths.map(|path| file_name(Path::new(path))).collect();
    let names = unlisted.clone();

    let mut listing = Listing::new();
    let mut notice = PREFACE.to_owned();
    for component in COMPONENTS.iter().filter(|it| names.iter().any(|name| it.covers(name))) {
        let Component { name, licence, copyright, source, .. } = component;
        let _ = write!(notice, "\n{name}\n  Copyright: {copyright}\n  Licence: {licence}\n");
        notice.extend(source.iter().map(|source| format!("  Source: {source}\n")));
        add_texts(&mut listing, licence);
        unlisted.retain(|name| !component.covers(name));
    }
    let own_licence = toolchain.prefix.join("LICENSE.md");
    if own_licence.exists() {
        listing.insert("licenses/julia/LICENSE.md".into(), Content::File(own_licence));
    }
    for package in conda::packages(&toolchain.prefix) {
        let owned = package.paths(&toolchain.prefix);
        if files.iter().any(|file| owned.contains(*file)) {
            let conda::Installed { name, version, license, .. } = &package;
            let _ = write!(notice, "\nconda-forge's {name} {version}\n  Licence: {license}\n");
            add_texts(&mut listing, license);
            if let Some(folder) = package.licence_folder(&toolchain.prefix) {
                list_folder(&mut listing, &format!("licenses/{name}"), &folder)?;
            }
            owned.iter().for_each(|file| _ = unlisted.remove(&file_name(file)));
        }
    }
    for name in unlisted {
        let _ =
            write!(notice, "\n{name}\n  Licence: not known. It came with this build of Julia.\n");
    }
    listing.insert("licenses/NOTICE.txt".into(), Content::Bytes(notice.into()));
    Ok(listing)
}

fn add_texts(listing: &mut Listing, expression: &str) {
    for (id, text) in TEXTS.iter().filter(|(id, _)| expression.split(' ').any(|word| word == *id)) {
        listing.insert(format!("licenses/{id}.txt"), Content::Bytes(text.as_bytes().into()));
    }
}

#[cfg(test)]
#[test]
fn every_component_has_a_text_for_each_of_its_licences() {
    for component in COMPONENTS.iter() {
        let mut listing = Listing::new();
        add_texts(&mut listing, &component.licence);
        assert_eq!(
            listing.len(),
            component.licence.split(' ').step_by(2).count(),
            "{}",
            component.name
        );
    }
}
