//! A version means its release, and an update never leads to a lower one.

use jlkiln_testkit::results::{Results, cell};

use crate::harness::{STORE, World};
use crate::shell_app;

#[test]
fn a_version_names_the_tagged_tree_even_if_the_tag_comes_later() {
    let world = shell_app::published("", "true");
    let commit =
        |script: &str| world.sh(&format!("cd P && {script} && git add -A && git commit -qm next"));
    let publish = || world.run("run P --store store --json").exits(0).json()["builds"][0].take();
    commit("git init -q");
    assert_eq!(publish()["cached"], true);
    // The release differs only in a file that no build gets.
    commit("echo news > CHANGELOG.md");
    let release = publish();
    commit("echo '# later' >> src/P.jl");
    let later = publish();
    assert_ne!(release["archive"], later["archive"]);
    assert!(!world.read("store/index.html").contains("unreleased"));

    world.sh("cd P && git tag v0.1.0 HEAD~");
    publish();
    assert!(world.read("store/index.html").contains("(unreleased)"));
    assert!(world.sh("cat store/cells/*").contains("(unreleased)"));
    world.run(&format!("fetch it {STORE}")).exits(0).stdout_has("Version: 0.1.0 (unreleased)");
    world.run("exec it@0.1.0 -- true").exits(0).stderr_has("Downloading");
    let fetched = world.run("fetch it@0.1.0 --json").exits(0).json();
    assert_eq!((&fetched["release"], &fetched["cached"]), (&true.into(), &true.into()));
    assert!(release["archive"].as_str().unwrap().contains(fetched["sha256"].as_str().unwrap()));
}

#[test]
fn a_backport_takes_nobody_back() {
    let world = World::new();
    let publish = |version: &str| {
        let mut results = Results::default();
        results.version = version.parse().ok();
        results.pass(&cell(&format!("it {} 1.12", world.os())), version);
        world.publish("store", &mut results);
    };
    publish("1.1.0");
    world.run(&format!("fetch it {STORE}")).exits(0).stdout_has("Version: 1.1.0");
    publish("2.0.0");
    world.run("update").exits(0).stdout_has("Version: 1.1.0 → 2.0.0");
    publish("1.1.1");
    world.run("gc --keep 1 --store store").exits(0);
    for line in ["update", "fetch it"] {
        world.run(line).exits(0).stdout_has("is up to date").stdout_has("Version: 2.0.0");
    }
    world.run("fetch it@1.1.1").exits(0).stdout_has("Version: 2.0.0 → 1.1.1");
}
