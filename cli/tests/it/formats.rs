//! Files that an earlier jlkiln wrote. They are never changed: a new format adds a folder beside
//! them.

use jlkiln_dist::publish::Publisher;
use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_dist::store::Store;
use jlkiln_testkit::results::{Results, cell, publisher};

use crate::harness::World;

#[test]
fn the_files_of_format_1_open() {
    let world = World::new();
    world.sh("cp -r \"$REPOSITORY\"/cli/tests/formats/1/. .");
    let store = "--store store --key store/jlkiln.pub";
    assert_eq!(world.run("exec sample").exits(0).stdout, "sample\n");
    world.run(&format!("verify {store}")).exits(0);
    let cells = world.run(&format!("status {store} --json")).exits(0).json()["cells"].clone();
    assert_eq!(
        cells
            .as_array()
            .unwrap()
            .iter()
            .map(|cell| cell["status"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["pass", "fail", "revoked"]
    );
    assert_eq!(
        world.run("lock project --locked --json").exits(0).json()["julia"][0]["version"],
        "1.12.5"
    );
    world.run("renew --store store --signing-key test-only.key").exits(0);
}

#[test]
fn an_order_of_format_1_is_published_and_its_jobs_run() {
    let world = World::new();
    world.sh("cp -r \"$REPOSITORY\"/cli/tests/formats/1/. .");
    let order =
        format!("--staging staging --order {}", &world.sh("ls staging/staging-v1/orders")[..64]);
    let report = world
        .run(&format!("publish {order} --store store --signing-key test-only.key --json"))
        .exits(1)
        .json();
    assert_eq!(crate::harness::verdict(&report["builds"]), "fail package-precompile-failure");
    world.run_as("runner", &format!("job 1 {order}")).exits(1).stdout_has("a sample failure");
}

/// That release wrote all of the sample, in `/srv/sample`. Only its images are stand-ins.
fn a_sample_can_be_published_to_and_updated(sample: &str) {
    let world = World::new();
    world.run("doctor").exits(0);
    world.sh(&format!("cp -r \"$REPOSITORY\"/cli/tests/formats/{sample}/. ."));
    let here = world.path("store").to_str().unwrap().to_owned();
    world.edit("home/installs/sample/current.json", "/srv/sample/store", &here);
    assert_eq!(world.run("exec sample").exits(0).stdout, "sample 1.1.0\n");
    world.run("verify --store store --key first.pub").exits(0);
    world.run("update").exits(0).stdout_has("1.1.0 → 1.2.0");
    assert_eq!(world.sh("ls -d home/installs/sample/*/bin").lines().count(), 1);
    let lock = world.read("project/jlkiln.lock");
    world.run("lock project").exits(0).stderr_lacks("Resolving");
    // A lock of format 1 gains the checksums of conda's libraries, and loses nothing.
    let relocked = world.read("project/jlkiln.lock");
    let mut kept = relocked.lines();
    let mut lines = lock.lines().filter(|line| !line.starts_with("format = "));
    assert!(lines.all(|line| kept.any(|it| it == line)), "{relocked}");
    assert!(relocked.contains("[julia.library_sha256]"));

    let (store, key) = (Store::folder(&world.path("store")).unwrap(), world.path("test-only.key"));
    let key = SecretKey::load(&key).unwrap();
    let strict = Publisher { warn: &|warning| panic!("{warning}"), ..publisher(&store, &key) };
    let before = strict.current().unwrap().unwrap().index;
    let mut results = Results::default();
    results.version = "1.3.0".parse().ok();
    results.pass(&cell("sample debian-12 1.12.5"), "sample 1.3.0");
    let after = results.publish(&strict).unwrap();
    assert!(
        after.builds.starts_with(&before.builds) && after.verdicts.starts_with(&before.verdicts)
    );
    assert_eq!((after.format, &after.revoked, &after.owners), (2, &before.revoked, &before.owners));

    world
        .run("gc --store store --signing-key test-only.key")
        .exits(0)
        .stdout_has("Deleted 3 objects");
    world.run("verify --store store --key first.pub").exits(0);
    world.run("update").exits(0);
    assert_eq!(world.run("exec sample").exits(0).stdout, "sample 1.3.0\n");
    assert_eq!(world.run("exec sample@1.1.0").exits(0).stdout, "sample 1.1.0\n");
    world.run("fetch sample@1.0.0").exits(1).stderr_has("it is wrong");
}

#[test]
fn the_last_files_of_format_1_can_be_published_to_and_updated() {
    a_sample_can_be_published_to_and_updated("1-745b364");
}

#[test]
fn the_files_of_format_2_can_be_published_to_and_updated() {
    a_sample_can_be_published_to_and_updated("2");
}

#[test]
fn a_lock_with_a_key_of_a_later_release_is_not_written_without_it() {
    let world = World::new();
    world.locked_package("");
    world.config("P", "julia = ['1.12']", "kind = 'sysimage'");
    world.edit("P/jlkiln.lock", "[[julia]]", "[[julia]]\nsignature = 'new'");
    world.run("lock P").exits(2).stderr_has("has `signature`").stderr_has("Upgrade jlkiln");
}
