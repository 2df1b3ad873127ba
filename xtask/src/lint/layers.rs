//! The crates' dependencies point one way, and so do those of each crate's modules.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cargo_metadata::{DependencyKind, MetadataCommand};
use jlkiln_testkit::repository;
use regex::Regex;

use super::files;
use crate::{cargo, output};

/// Each crate that ships may use only those before it.
const LAYERS: [&str; 15] = [
    "jlkiln-layout",
    "jlkiln-counter",
    "jlkiln-heap",
    "jlkiln-library",
    "jlkiln-preload",
    "jlkiln-stub",
    "jlkiln-prelink",
    "jlkiln-supervise",
    "jlkiln-matrix",
    "jlkiln-triage",
    "jlkiln-dist",
    "jlkiln-runner",
    "jlkiln-image",
    "jlkiln-agent",
    "jlkiln",
];

/// In these crates, each module may use only those that `lib.rs` lists above it.
const LAYERED: [&str; 5] = ["matrix", "dist", "runner", "image", "agent"];
/// The stored forms of every module's types lie here, so it may use them all.
const FORMATS: &str = "format";
const MAX_LOOSE_FILES: usize = 6;

pub fn check() -> Result<()> {
    check_crates()?;
    check_network_crates()?;
    LAYERED.into_iter().try_for_each(check_modules)
}

fn check_modules(name: &str) -> Result<()> {
    let source = repository().join(name).join("src");
    let root = std::fs::read_to_string(source.join("lib.rs"))?;
    let mut loose_files = 0;
    for file in files(&source, "rs") {
        let path = file.strip_prefix(&source)?;
        loose_files += usize::from(path.iter().count() == 1);
        let code = std::fs::read_to_string(&file)?;
        check_file(&root, path, &code)
            .with_context(|| format!("in {name}/src/{}", path.display()))?;
    }
    ensure!(loose_files <= MAX_LOOSE_FILES, "{name}/src has over {MAX_LOOSE_FILES} loose files");
    Ok(())
}

/// `root` is the text of the crate's `lib.rs`.
fn check_file(root: &str, path: &Path, code: &str) -> Result<()> {
    let bare_path = path.with_extension("");
    let module = bare_path.iter().next().unwrap_or_default().to_string_lossy();
    if module == "lib" || module == FORMATS {
        return Ok(());
    }
    let layer_of = |module: &str| root.find(&format!("mod {module};"));
    let own_layer = layer_of(&module).context("`lib.rs` does not list its module")?;
    let is_top_file = path.iter().count() == 1 || path == Path::new(&*module).join("mod.rs");
    for name in names_from_root(code, is_top_file) {
        let export = Regex::new(&format!(r"pub use (?:self::)?(\w+)::[^;]*\b{name}\b"))?;
        let used =
            export.captures(root).and_then(|found| found.get(1)).map_or(name, |it| it.as_str());
        let is_below = layer_of(used).is_none_or(|layer| layer <= own_layer);
        ensure!(is_below, "`{module}` may not use `{used}`, which `lib.rs` lists after it");
    }
    Ok(())
}

/// The first name of each path that starts at the crate's root, outside comments. In a module's top
/// file, `super` is that root too, unless it stands in the indented code of a test module.
fn names_from_root(code: &str, is_top_file: bool) -> Vec<&str> {
    let root = if is_top_file { r"\bcrate|^use super" } else { r"\bcrate|\bsuper::super" };
    let pattern = format!(r"(?m)//.*|(?:{root})::(?:(?<one>\w+)|\{{(?<list>[^;]*)\}};)");
    let mut names = Vec::new();
    for found in Regex::new(&pattern).expect("a valid pattern").captures_iter(code) {
        let Some(paths) = found.name("one").or(found.name("list")) else { continue };
        let first_names = paths.as_str().split(',').filter_map(|path| path.split("::").next());
        names.extend(first_names.map(str::trim).filter(|name| !name.is_empty()));
    }
    names
}

fn check_crates() -> Result<()> {
    let mut command = MetadataCommand::new();
    command.current_dir(repository());
    let metadata =
        command.other_options(["--filter-platform".into(), "host-tuple".into()]).exec()?;
    for package in metadata.workspace_packages() {
        let Some(layer) = LAYERS.iter().position(|name| package.name == *name) else { continue };
        for dependency in package
            .dependencies
            .iter()
            .filter(|d| d.kind == DependencyKind::Normal && d.path.is_some())
        {
            ensure!(
                LAYERS[..layer].contains(&dependency.name.as_str()),
                "{} may not use {}",
                package.name,
                dependency.name
            );
        }
    }
    Ok(())
}

/// One TLS stack and one HTTP client. Cargo's metadata would also list crates that no feature uses.
fn check_network_crates() -> Result<()> {
    let tree = output(&mut cargo(&["tree", "--workspace", "--locked", "--prefix=none"]))?;
    let crates: BTreeSet<&str> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    for (name, most) in [("rustls", 1), ("hyper", 1), ("native-tls", 0), ("ring", 0), ("ureq", 0)] {
        let copies = crates.iter().filter(|line| line.split(' ').next() == Some(name)).count();
        ensure!(copies <= most, "the tree has {copies} versions of {name}");
    }
    Ok(())
}

#[cfg(test)]
#[test]
fn a_use_of_a_later_module_is_found_however_it_is_written() {
    let root = "mod host;\nmod context;\nmod job;\nmod queue;\npub use context::{Context, Event};";
    let is_allowed = |path: &str, code: &str| check_file(root, Path::new(path), code).is_ok();
    assert!(is_allowed("job/mod.rs", "use crate::{Context, host::home};\n// crate::queue"));
    assert!(is_allowed("job/check/mod.rs", "use super::queue;"));
    for code in [
        "use crate::queue::Queue;",
        "use crate::{\n    Context,\n    queue,\n};",
        "let run = crate::queue::run;",
        "use super::queue;",
    ] {
        assert!(!is_allowed("job/mod.rs", code), "{code}");
    }
    assert!(!is_allowed("host/home.rs", "use crate::Context;"));
    assert!(!is_allowed("utils.rs", ""));
}
