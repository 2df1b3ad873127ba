//! A package server on loopback, with one registered package that has a binary and a lazy artifact.
//! The user's depot overrides both artifacts, which a build must ignore.

use jlkiln_dist::archive::{Listing, list_folder, pack};
use jlkiln_testkit::web::Server;

use crate::harness::World;

pub const REGISTRY: &str = "6f1d3c52-8a0e-4b57-9c44-2d7e5a1b9f00";
pub const GREETING: &str = "6f1d3c52-8a0e-4b57-9c44-2d7e5a1b9f02";

/// Packs the folder `name` as the resource `kind/TREE`, and returns its tree hash and checksum.
pub fn serve(world: &World, name: &str, kind: &str) -> (String, String) {
    let mut listing = Listing::new();
    list_folder(&mut listing, "", &world.path(name)).unwrap();
    let archive =
        pack(jlkiln_dist::archive::Effort::Usual, &listing, &world.path("packed")).unwrap();
    world.sh(&format!(
        "mkdir -p served/{kind} && mv packed served/{kind}/{} && rm -r {name}",
        archive.tree_sha1
    ));
    (archive.tree_sha1, archive.blob.sha256.to_string())
}

pub fn start(world: &World) -> Server {
    let server = Server::folder(&world.path("served"));
    world.sh("mkdir answer extra && printf late > extra/text && echo 'int answer(void) { return 42; }' | cc -shared -fPIC -xc - -o answer/libanswer.so");
    let entry = |name: &str, lazy: bool| {
        let (tree, sha256) = serve(world, name, "artifact");
        world.sh(&format!(
            "mkdir -p user-depot/artifacts && echo \"{tree} = '/usr/share'\" >> user-depot/artifacts/Overrides.toml"
        ));
        format!(
            "[{name}]\ngit-tree-sha1 = '{tree}'\nlazy = {lazy}\n[[{name}.download]]\nurl = '{}/artifact/{tree}'\nsha256 = '{sha256}'\n",
            server.url
        )
    };
    world.copy("cli/tests/fixtures/Greeting");
    world.write("Greeting/Artifacts.toml", entry("answer", false) + &entry("extra", true));
    let (tree, _) = serve(world, "Greeting", &format!("package/{GREETING}"));
    world.write(
        "registry/Registry.toml",
        format!("name = 'Local'\nuuid = '{REGISTRY}'\n[packages]\n{GREETING} = {{ name = 'Greeting', path = 'G' }}\n"),
    );
    world.write(
        "registry/G/Package.toml",
        format!("name = 'Greeting'\nuuid = '{GREETING}'\nrepo = '/nowhere'\n"),
    );
    world.write("registry/G/Versions.toml", format!("['1.0.0']\ngit-tree-sha1 = '{tree}'\n"));
    world
        .write("registry/G/Deps.toml", "[1]\nArtifacts = '56f22d72-fd6d-98f1-02f0-08ddc0907c33'\n");
    let (tree, _) = serve(world, "registry", &format!("registry/{REGISTRY}"));
    world.write("served/registries", format!("/registry/{REGISTRY}/{tree}\n"));
    server
}
