//! The crates' dependencies point one way, and the tree has one TLS stack and one HTTP client.

use anyhow::{Result, ensure};
use cargo_metadata::{DependencyKind, MetadataCommand};

/// Each crate that ships may use only those before it.
const LAYERS: [&str; 8] = [
    "jlkiln-layout",
    "jlkiln-stub",
    "jlkiln-supervise",
    "jlkiln-matrix",
    "jlkiln-triage",
    "jlkiln-dist",
    "jlkiln-agent",
    "jlkiln",
];

pub fn check() -> Result<()> {
    let mut command = MetadataCommand::new();
    command.current_dir(jlkiln_testkit::repository());
    let metadata = command.other_options(["--filter-platform".into(), "host-tuple".into()]).exec()?;
    for package in metadata.workspace_packages() {
        let Some(layer) = LAYERS.iter().position(|name| package.name == *name) else { continue };
        for dependency in package.dependencies.iter().filter(|d| d.kind == DependencyKind::Normal && d.path.is_some()) {
            ensure!(
                LAYERS[..layer].contains(&dependency.name.as_str()),
                "{} may not use {}",
                package.name,
                dependency.name
            );
        }
    }
    for (name, most) in [("rustls", 1), ("hyper", 1), ("native-tls", 0), ("aws-lc-rs", 0), ("ureq", 0)] {
        let copies = metadata.packages.iter().filter(|package| package.name == name).count();
        ensure!(copies <= most, "the tree has {copies} versions of {name}");
    }
    Ok(())
}
