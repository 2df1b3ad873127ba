//! The release archive for this machine's target, with its SBOM and checksums.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cargo_metadata::{DependencyKind, MetadataCommand, Node, Package, PackageId};
use jlkiln_dist::archive::{self, Content, Listing};
use jlkiln_dist::files;
use jlkiln_testkit::{repository, tools};
use serde_json::{Value, json};

use crate::tools::conda_create;
use crate::{cargo, output, run};

/// That of Rocky Linux 8, the oldest system that a matrix is likely to list.
const GLIBC: &str = "2.28";

/// The crates that the program is built from, in CycloneDX form. Those that only tests need are
/// left out.
fn sbom(target: &str) -> Result<Value> {
    let mut command = MetadataCommand::new();
    command.current_dir(repository()).other_options([
        "--locked".into(),
        "--filter-platform".into(),
        target.into(),
    ]);
    let metadata = command.exec()?;
    let graph = metadata.resolve.as_ref().context("cargo gave no dependency graph")?;
    let nodes: BTreeMap<&PackageId, &Node> =
        graph.nodes.iter().map(|node| (&node.id, node)).collect();
    // The metadata also lists optional crates that no feature turns on.
    let tree = ["tree", "--locked", "--package=jlkiln", "--edges=no-dev", "--prefix=none"];
    let tree = output(cargo(&tree).args(["--target", target]))?;
    let built: BTreeSet<Vec<&str>> =
        tree.lines().map(|line| line.split(' ').take(2).collect()).collect();
    let is_built = |id: &&PackageId| {
        let Package { name, version, .. } = &metadata[id];
        built.contains(&vec![name.as_str(), &format!("v{version}")])
    };
    let needs = |id: &PackageId| -> Vec<&PackageId> {
        let deps = nodes[id].deps.iter();
        deps.filter(|dep| dep.dep_kinds.iter().any(|use_| use_.kind != DependencyKind::Development))
            .map(|dep| &dep.pkg)
            .filter(is_built)
            .collect()
    };
    let root = &metadata
        .packages
        .iter()
        .find(|package| package.name == "jlkiln")
        .context("no jlkiln crate")?
        .id;
    let mut used = BTreeSet::new();
    let mut pending = vec![root];
    while let Some(id) = pending.pop() {
        pending.extend(if used.insert(id) { needs(id) } else { Vec::new() });
    }
    let url = |id: &PackageId| {
        format!("pkg:cargo/{}@{}", metadata[id].name, metadata[id].version).replace('+', "%2B")
    };
    let component = |id: &PackageId| {
        let Package { name, version, license, .. } = &metadata[id];
        let licences: Vec<Value> =
            license.iter().map(|text| json!({ "expression": text.replace('/', " OR ") })).collect();
        let kind = if id == root { "application" } else { "library" };
        json!({ "type": kind, "bom-ref": url(id), "purl": url(id), "name": name, "version": version, "licenses": licences })
    };
    let edges = |id: &PackageId| json!({ "ref": url(id), "dependsOn": needs(id).into_iter().map(url).collect::<Vec<_>>() });
    Ok(json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": { "component": component(root) },
        "components": used.iter().filter(|id| **id != root).map(|id| component(id)).collect::<Vec<_>>(),
        "dependencies": used.iter().map(|id| edges(id)).collect::<Vec<_>>(),
    }))
}

/// Writes the three files into `folder`, and returns their paths.
fn assemble(program: &Path, target: &str, folder: &Path) -> Result<[PathBuf; 3]> {
    let stem = format!("jlkiln-{}-{target}", env!("CARGO_PKG_VERSION"));
    let [packed, bill, sums] =
        ["tar.gz", "cdx.json", "sha256"].map(|end| folder.join(format!("{stem}.{end}")));
    files::replace(&bill, &serde_json::to_vec_pretty(&sbom(target)?)?)?;

    let mut listing = Listing::from([
        (format!("{stem}/jlkiln{}", std::env::consts::EXE_SUFFIX), Content::File(program.into())),
        (format!("{stem}/sbom.cdx.json"), Content::File(bill.clone())),
    ]);
    for file in ["LICENSE", "README.md"] {
        listing.insert(format!("{stem}/{file}"), Content::File(repository().join(file)));
    }
    for name in ["deploy", "docs", "examples"] {
        archive::list_folder(&mut listing, &format!("{stem}/{name}"), &repository().join(name))?;
    }
    listing.retain(|path, _| !path.ends_with("/jlkiln.lock"));
    archive::pack(archive::Effort::Usual, &listing, &packed)?;

    let line = |file: &PathBuf| -> Result<String> {
        Ok(format!(
            "{}  {}\n",
            files::hash_file(file)?.sha256,
            file.strip_prefix(folder)?.display()
        ))
    };
    files::replace(&sums, (line(&packed)? + &line(&bill)?).as_bytes())?;
    Ok([packed, bill, sums])
}

fn host() -> Result<String> {
    output(Command::new("rustc").args(["--print", "host-tuple"]))
}

/// Has `build` compile and link with conda-forge's GCC, which comes with the glibc that is asked for.
fn use_old_glibc(build: &mut Command, target: &str) -> Result<()> {
    let architecture = std::env::consts::ARCH;
    let platform = if architecture == "x86_64" { "64" } else { architecture };
    let prefix = tools().join("release-gcc");
    let compiler = prefix.join(format!("bin/{architecture}-conda-linux-gnu-gcc"));
    if !compiler.exists() {
        let gcc = format!("gcc_impl_linux-{platform}");
        run(conda_create(&prefix).args([gcc, format!("sysroot_linux-{platform}={GLIBC}")]))?;
    }
    let target = target.replace('-', "_");
    build.env(format!("CC_{target}"), &compiler);
    build.env(format!("CARGO_TARGET_{}_LINKER", target.to_uppercase()), &compiler);
    Ok(())
}

pub fn main() -> Result<()> {
    let target = host()?;
    let mut build = cargo(&["build", "--release", "--locked", "--package", "jlkiln"]);
    // With a target named, build scripts keep the usual compiler.
    build.args(["--target", &target]);
    if cfg!(target_os = "linux") {
        use_old_glibc(&mut build, &target)?;
    }
    run(&mut build)?;
    let name = format!("jlkiln{}", std::env::consts::EXE_SUFFIX);
    let program = crate::target_folder().join(&target).join("release").join(name);
    for file in assemble(&program, &target, &crate::target_folder().join("package"))? {
        println!("{}", file.display());
    }
    Ok(())
}

#[test]
fn a_release_has_checksums_and_lists_only_what_ships() {
    let folder = tempfile::tempdir().unwrap();
    let [packed, bill, sums] =
        assemble(Path::new("/bin/true"), &host().unwrap(), folder.path()).unwrap();
    run(Command::new("sha256sum")
        .args(["--check", "--quiet"])
        .arg(sums)
        .current_dir(folder.path()))
    .unwrap();
    let names = output(Command::new("tar").arg("tzf").arg(packed)).unwrap();
    assert!(
        ["/jlkiln\n", "/LICENSE", "/deploy/jlkiln-agent.service"]
            .iter()
            .all(|name| names.contains(name)),
        "{names}"
    );
    let bill = std::fs::read_to_string(bill).unwrap();
    assert!(bill.contains("pkg:cargo/async-nats@") && bill.contains("pkg:cargo/jlkiln-agent@"));
    // The first three serve only tests, and no feature turns `ring` on.
    for absent in ["/insta@", "/tiny_http@", "testkit", "/ring@", "file://"] {
        assert!(!bill.contains(absent), "{absent}");
    }
}
