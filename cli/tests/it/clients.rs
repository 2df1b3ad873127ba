//! What a user's `fetch` refuses, and the other tools that read a store.

use std::io::Write;
use std::net::TcpListener;
use std::process::Command;

use jlkiln_dist::index::Index;
use jlkiln_dist::store::{Body, Store, layout};
use jlkiln_matrix::Blob;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::plan::Cell;
use jlkiln_testkit::program;
use jlkiln_testkit::results::{Built, Results, cell};
use jlkiln_testkit::web::Server;

use crate::harness::{Ran, STORE, World, stock_julia};

/// A user who has installed "one" from a store that now offers "two".
struct Scene {
    world: World,
    cell: Cell,
    two: Built,
}

impl Scene {
    fn new() -> Self {
        let world = World::new();
        let mut results = Results::default();
        let cell = cell(&format!("it {} 1.12", world.os()));
        results.pass(&cell, "one");
        world.publish("store", &mut results);
        world.sh("cp store/index.json first-index.json");
        world.run_as("user", &format!("fetch it {STORE}")).exits(0);
        results.layers = vec!["toolkit".into()];
        let two = results.pass(&cell, "two");
        world.publish("store", &mut results);
        Self { world, cell, two }
    }

    #[track_caller]
    fn is_refused(&self, reason: &str) {
        self.world.run_as("user", &format!("fetch it {STORE}")).exits(1).stderr_has(reason);
        assert_eq!(self.world.run_as("user", "exec it").exits(0).stdout, "one\n");
    }

    fn flip_a_byte(&self, key: &str) {
        let mut bytes = std::fs::read(self.world.path("store").join(key)).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] = if bytes[middle] == b'A' { b'B' } else { b'A' };
        self.world.write(&format!("store/{key}"), bytes);
    }
}

#[test]
fn a_new_image_replaces_the_old_one() {
    let Scene { world, .. } = Scene::new();
    assert_eq!(
        world.run_as("user", &format!("fetch it {STORE} --json")).exits(0).json()["exact"],
        true
    );
    assert_eq!(world.run_as("user", "exec it").stdout, "two\n");
    assert_eq!(world.sh("ls user/installs/it | wc -l"), "2\n", "one install and its receipt");
    world.run_as("user", &format!("fetch ti {STORE}")).exits(1).stderr_has("Did you mean `it`?");
}

#[test]
fn a_changed_object_is_refused() {
    let keys: [fn(&Built) -> String; 3] = [
        |two| layout::archive(two.archive.blob.sha256),
        |two| layout::record(two.record),
        |_| layout::INDEX.into(),
    ];
    for key in keys {
        let scene = Scene::new();
        scene.flip_a_byte(&key(&scene.two));
        scene.is_refused("changed");
        scene.world.run_as("user", &format!("verify {STORE}")).exits(1).stderr_has("changed");
    }
}

#[test]
fn an_older_or_expired_index_is_refused() {
    let scene = Scene::new();
    let world = &scene.world;
    world.run_as("user", &format!("status {STORE}")).exits(0);
    world.sh("cp store/index.json second-index.json && cp first-index.json store/index.json");
    scene.is_refused("older than one seen before");
    world.sh("cp second-index.json store/index.json");
    let index = Index::read(&Store::folder(&world.path("store")).unwrap(), &world.key().public())
        .unwrap()
        .unwrap()
        .index;
    world.write(
        "store/index.json",
        Index {
            expires: jiff::Timestamp::UNIX_EPOCH,
            signed: jiff::Timestamp::UNIX_EPOCH,
            ..index
        }
        .sign(&world.key()),
    );
    scene.is_refused("expired");
    world.run("renew --store store --expires-days 30").exits(0);
    world.run_as("user", &format!("fetch it {STORE}")).exits(0);
}

#[test]
fn another_store_or_key_is_refused() {
    let scene = Scene::new();
    let stranger = World::new();
    let mut results = Results::default();
    results.pass(&scene.cell, "other");
    let outcomes = results.outcomes.clone();
    scene.world.publish("other", &mut results);
    scene.world.sh("cp -r other/* store");
    scene.is_refused("another store");
    results.outcomes = outcomes;
    stranger.publish("store", &mut results);
    scene.world.write("store/index.json", stranger.read("store/index.json"));
    scene.is_refused("another key");
}

#[test]
fn a_retired_key_is_refused_once_its_successor_has_been_seen() {
    let scene = Scene::new();
    let world = &scene.world;
    let before = Index::read(&Store::folder(&world.path("store")).unwrap(), &world.key().public())
        .unwrap()
        .unwrap()
        .index;
    world.run("keygen next.key").exits(0);
    world.run("renew --store store --rotate-to next.key").exits(0);
    world.run_as("user", &format!("verify {STORE}")).exits(0);
    world.write("store/index.json", Index { sequence: 99, ..before }.sign(&world.key()));
    scene.is_refused("another key");
}

#[test]
fn a_revoked_image_is_refused() {
    let scene = Scene::new();
    scene.world.run("revoke it --store store --reason miscompiled").exits(0);
    scene.is_refused("revoked (miscompiled)");
    scene.world.run_as("new", &format!("exec it --earlier {STORE}")).exits(0).stdout_has("one");
}

#[test]
fn a_signed_archive_that_would_escape_is_refused() {
    use tar::EntryType::{Regular, Symlink};
    /// A path, a kind, and a link's target.
    type Entry = (&'static str, tar::EntryType, &'static str);
    let cases: [(&[Entry], &str); 6] = [
        (&[("../escaped", Regular, "")], "`..`"),
        (&[("/escaped", Regular, "")], "absolute path"),
        (&[("link", Symlink, "../..")], "escapes"),
        (&[("here", Symlink, "."), ("link", Symlink, "here/..")], "escapes"),
        (&[("link", Symlink, "bin"), ("link/file", Regular, "")], "in its place"),
        (&[("a", Regular, ""), ("b", Regular, "")], "more bytes"),
    ];
    let scene = Scene::new();
    for (entries, reason) in cases {
        let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(
            Vec::new(),
            flate2::Compression::fast(),
        ));
        for (path, kind, target) in entries {
            let mut header = tar::Header::new_gnu();
            let data = if *kind == Regular { &b"12345"[..] } else { b"" };
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_link_name_literal(target).unwrap();
            header.set_entry_type(*kind);
            header.set_mode(0o644);
            header.set_size(data.len() as u64);
            header.set_cksum();
            tar.append(&header, data).unwrap();
        }
        let bytes = tar.into_inner().unwrap().finish().unwrap();
        let mut results = Results::default();
        let archive = Archive {
            blob: Blob::of(&bytes),
            unpacked_size: 5,
            tree_sha1: String::new(),
            layers: Vec::new(),
        };
        results.staging.put(&layout::archive(archive.blob.sha256), Body::Bytes(&bytes)).unwrap();
        let built = results.build_of(&scene.cell, archive);
        results.check(&scene.cell, &built, None);
        scene.world.publish("store", &mut results);
        scene.is_refused(reason);
    }
    assert_eq!(scene.world.sh("find . -name escaped"), "");
}

#[test]
fn a_download_that_stalls_and_keeps_breaking_off_is_resumed() {
    let Scene { world, two, .. } = Scene::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let folder = world.path("store");
    let url = format!("http://{}", listener.local_addr().unwrap());
    assert!(two.archive.blob.size > 200);
    std::thread::spawn(move || {
        let mut stalled = None;
        for mut socket in listener.incoming().flatten().take(100) {
            let lines =
                std::io::BufRead::lines(std::io::BufReader::new(&socket)).map_while(Result::ok);
            let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let key = &request[0].split(' ').nth(1).unwrap()[1..];
            let bytes = std::fs::read(folder.join(key)).unwrap();
            let from = request
                .iter()
                .find_map(|line| {
                    line.strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok()
                })
                .unwrap_or(0);
            let status = if from == 0 {
                "200 OK".into()
            } else {
                format!("206 Partial\r\nContent-Range: bytes {from}-{}/*", bytes.len() - 1)
            };
            write!(
                socket,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                bytes.len() - from
            )
            .unwrap();
            // No one answer ever holds the whole archive.
            socket
                .write_all(
                    &bytes[from..if key.starts_with("archives/") {
                        bytes.len().min(from + 100)
                    } else {
                        bytes.len()
                    }],
                )
                .unwrap();
            if key.starts_with("archives/") {
                stalled.get_or_insert(socket);
            }
        }
    });
    assert_eq!(
        world
            .run_as("user", &format!("exec it --store {url} --key store/jlkiln.pub"))
            .exits(0)
            .stdout,
        "two\n"
    );
}

#[test]
fn cosign_verifies_the_attestation_by_the_command_in_the_manual() {
    let Scene { world, two, .. } = Scene::new();
    let manual = include_str!("../../../docs/downloading.md");
    let line = manual
        .lines()
        .find(|line| line.starts_with("cosign "))
        .unwrap()
        .replace("DIGEST", &two.archive.blob.sha256.to_string());
    let cosign = |line: &str| {
        Ran::of(
            Command::new(program("cosign"))
                .args(line.split(' ').skip(1))
                .current_dir(world.path("store"))
                .env("HOME", world.path("")),
        )
    };
    cosign(&line).exits(0).stderr_has("Verified OK");
    let archive = layout::archive(two.archive.blob.sha256);
    cosign(&line.replace(&archive, &layout::layer(two.archive.layers[0].parts[0].sha256))).exits(0);
    world.write(&format!("store/{archive}"), "other");
    cosign(&line).exits(1);
}

#[test]
fn pkg_installs_from_the_artifacts_toml() {
    let Scene { world, .. } = Scene::new();
    let server = Server::folder(&world.path("store"));
    world.run(&format!("renew --store store --url {}", server.url)).exits(0);
    let code = &format!(
        r#"using Pkg.Artifacts
        folder = ensure_artifact_installed("it-julia-1.12.4", "store/Artifacts.toml")
        run(`$folder/bin/it`)
        include("store/install_image.jl")
        foreach(_ -> @assert(install_image("it-julia-1.12.4", "store/Artifacts.toml") == folder), 1:2)
        @assert read("$folder/depot/{}", String) == "toolkit""#,
        jlkiln_testkit::results::artifact_file("toolkit")
    );
    Ran::of(
        stock_julia(&world.julia("1.12.5"), &world.path("depot"))
            .current_dir(world.path(""))
            .args(["-e", code]),
    )
    .exits(0)
    .stdout_has("two");
}
