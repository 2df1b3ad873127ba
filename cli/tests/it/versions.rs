//! Pinning an image, and looking after what is installed.

use std::process::Command;

use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_testkit::results::{Results, cell, failure};
use serde_json::{Value, json};

use crate::harness::{Ran, STORE, World};

/// Publishes an app that prints `says`, and returns its archive's digest.
fn release(world: &World, name: &str, version: &str, says: &str) -> String {
    let mut results = Results::default();
    results.version = version.parse().ok();
    let built = results.pass(&cell(&format!("{name} {} 1.12", world.os())), says);
    world.publish("store", &mut results);
    built.archive.blob.sha256.to_string()
}

fn installs(world: &World, home: &str, field: &str) -> Value {
    let list = world.run_as(home, "list --json").exits(0).json();
    list["installs"].as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

#[test]
fn a_pin_takes_its_own_image_and_only_one_that_passed() {
    let world = World::new();
    let first = release(&world, "it", "1.0.0", "first");
    let second = release(&world, "it", "1.0.0", "second");
    release(&world, "it", "1.1.0", "third");
    let mut results = Results::default();
    results.version = "1.2.0".parse().ok();
    let here = cell(&format!("it {} 1.12", world.os()));
    let broken = results.build(&here, "broken");
    results.check(&here, &broken, failure("runtime-crash"));
    world.publish("store", &mut results);
    let user = |line: &str| world.run_as("user", line);

    user(&format!("exec it@v1.0.0 {STORE}")).exits(0).stdout_has("second");
    user(&format!("exec it@{}", &first[..8])).exits(0).stdout_has("first");
    user("update").exits(0).stdout_has("is up to date");
    user("list").exits(0).stdout_has(&format!("only for it@{}", &first[..8]));
    user("exec it@1.2.0").exits(1).stderr_has("runtime-crash");
    user("exec it@2").exits(1).stderr_has("newest versions: 1.2.0, 1.1.0, 1.0.0");
    user("fetch it@abc").exits(2).stderr_has("neither a version");
    assert_eq!(user("fetch it --json").exits(0).json()["version"], "1.1.0");

    world.run(&format!("revoke {second} --store store")).exits(0);
    user("fetch it@1.0.0").exits(1).stderr_has("revoked");
    user(&format!("fetch it@sha256:{second}")).exits(1).stderr_has("revoked");
    let table = world.run("status --store store --json").exits(0).json();
    assert_eq!(table["cells"][0]["version"], "1.2.0");
    assert_eq!(table["cells"][0]["commit"], "0123456789".repeat(4));
}

#[test]
fn a_pin_in_exec_is_installed_beside_the_current_image_and_changes_nothing_else() {
    let world = World::new();
    let old = release(&world, "it", "1.0.0", "old");
    release(&world, "it", "1.1.0", "middle");
    release(&world, "it", "1.2.0", "new");
    let user = |line: &str| world.run_as("user", line);
    user(&format!("fetch it {STORE}")).exits(0);
    user("exec it@1.0.0").exits(0).stdout_has("old");
    user("exec it@1.1.0").exits(0).stdout_has("middle");
    assert_eq!(installs(&world, "user", "current"), json!([true, false, false]));

    release(&world, "it", "1.3.0", "newest");
    user("update").exits(0);
    assert_eq!(world.sh("user/bin/it"), "newest\n");
    for (line, says) in [("it", "newest"), ("it@1.0.0", "old"), ("it@1.1.0", "middle")] {
        user(&format!("exec {line} --offline")).exits(0).stdout_has(says);
    }

    world.run(&format!("revoke {old} --store store")).exits(0);
    user("fetch it").exits(0);
    user("exec it@1.0.0").exits(1).stderr_has("revoked");
    user("uninstall it@1.0.0").exits(0);
    user("uninstall it@1.3.0").exits(2).stderr_has("beside the current install");
    assert_eq!(installs(&world, "user", "version"), json!(["1.3.0", "1.1.0"]));
    assert_eq!(world.sh("ls -d user/installs/it/*/ | wc -l"), "2\n");
    user("uninstall it").exits(0);
    assert_eq!(world.sh("ls user/installs/it"), "");
}

#[test]
fn a_fingerprint_names_the_key_through_a_rotation_and_no_other() {
    let world = World::new();
    release(&world, "it", "1.0.0", "one");
    let fetch = |home: &str, digits: &str| {
        world.run_as(home, &format!("fetch it --store store --key sha256:{digits}"))
    };
    let own = world.key().public().fingerprint().to_string();
    fetch("one", &own).exits(0);
    fetch("two", &own[..16]).exits(2).stderr_has("not whole");
    let other = SecretKey::generate().public().fingerprint().to_string();
    world.sh(&format!("cp store/jlkiln.pub store/keys/{other}.pub"));
    fetch("two", &other).exits(1).stderr_has("does not match key");
    world
        .run_as("one", &format!("exec it --key sha256:{other}"))
        .exits(2)
        .stderr_has("not installed");

    world.run("keygen next.key").exits(0);
    world.run("renew --store store --rotate-to next.key").exits(0);
    fetch("two", &own).exits(0);
    world.run_as("one", "update").exits(0);
}

#[test]
fn installs_are_listed_updated_and_removed_with_their_launchers() {
    let world = World::new();
    let user = |line: &str| world.run_as("user", line);
    assert_eq!(installs(&world, "user", "name"), json!([]));
    for name in ["one", "two", "cat"] {
        release(&world, name, "1.0.0", "old");
    }
    user(&format!("fetch one {STORE}")).exits(0);
    user(&format!("fetch cat {STORE}")).exits(0).stderr_has("gets no launcher");
    world.sh("cp -r store gone");
    user("fetch two --store gone --key store/jlkiln.pub").exits(0);
    world.sh("rm -r gone");
    let path = user("path one").exits(0).stdout;
    let start = |program: &str| {
        Ran::of(Command::new(program).args(["echo", "a b"]).env("JLKILN_STORE", "x"))
    };
    let launcher = world.path("user/bin/one");
    let launcher = launcher.to_str().unwrap();
    assert_eq!(start(launcher).exits(0).stdout, "old\na b\n");

    release(&world, "one", "1.1.0", "new");
    user("update").exits(2).stdout_has("one is installed").stderr_has("two is not updated");
    assert_eq!(installs(&world, "user", "version"), json!(["1.0.0", "1.1.0", "1.0.0"]));
    for program in [launcher, path.trim_end()] {
        assert_eq!(start(program).exits(0).stdout, "new\na b\n");
    }
    user("path one --editors").exits(2).stderr_has("is an app");

    let running = world.start("running", &mut world.command("user", "exec one -- sleep 60"));
    jlkiln_testkit::wait_until("the app", || world.read("running.out") == "new\n");
    user("uninstall one").exits(1).stderr_has("still running");
    drop(running);
    world.run("revoke one --store store").exits(0);
    user("update one").exits(1);
    start(launcher).exits(1).stderr_has("revoked");
    assert!(!std::path::Path::new(path.trim_end()).exists());

    world.write("user/bin/two", "mine");
    user("uninstall One").exits(0);
    user("uninstall two").exits(0);
    user("uninstall car").exits(2).stderr_has("`cat`");
    assert_eq!(world.sh("ls user/bin user/installs/one"), "user/bin:\ntwo\n\nuser/installs/one:\n");
    assert_eq!(installs(&world, "user", "name"), json!(["cat"]));
}

#[test]
fn an_install_of_format_1_is_listed_run_and_updated() {
    let world = World::new();
    world.sh("cp -r \"$REPOSITORY\"/cli/tests/formats/1/. .");
    let server = jlkiln_testkit::web::Server::folder(&world.path("store"));
    for file in ["home/seen-stores.json", "home/installs/sample/current.json"] {
        world.edit(file, "https://images.example.org/sample", &server.url);
    }
    assert_eq!(installs(&world, "home", "store"), json!([server.url]));
    let path = world.run("path sample").exits(0).stdout;
    world.run("update").exits(0).stdout_has("is up to date");

    world.sh("mkdir -p home/keys && cp test-only.key home/keys/jlkiln.key");
    let mut results = Results::default();
    results.pass(&cell("sample debian-12 1.12"), "newer");
    world.publish("store", &mut results);
    world.run("update").exits(0).stdout_has("is installed");
    assert_eq!(world.run("exec sample").exits(0).stdout, "newer\n");
    assert_eq!(Ran::of(&mut Command::new(path.trim_end())).stdout, "newer\n");
    world.run("fetch sample@0.1.0").exits(1).stderr_has("has no image");
}
