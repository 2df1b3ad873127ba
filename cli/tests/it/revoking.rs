//! The remedy for a leak removes the bytes, or says what is left.

use jlkiln_testkit::results::{Results, cell};
use jlkiln_testkit::s3::{self, BUCKET, S3Server};

use crate::harness::{Ran, STORE, World};

/// Three images, of which the last two have a private file. Returns their archives' digests.
fn leaked(world: &World) -> [String; 3] {
    let mut results = Results::default();
    [("clean", "src/P.jl"), ("first", "data/rate.txt"), ("second", "data/rate.txt")].map(
        |(says, file)| {
            results.files = vec![file];
            let built = results.pass(&cell(&format!("it {} 1.12", world.os())), says);
            world.publish("store", &mut results);
            built.archive.blob.sha256.to_string()
        },
    )
}

#[test]
fn earlier_images_are_named_until_they_are_revoked_too() {
    let world = World::new();
    let [clean, first, _] = leaked(&world);
    world.run("revoke it --store store").exits(0).stderr_has(&first[..16]);
    world.run("gc --store store").exits(1).stderr_has(&first[..16]).stderr_has("--file");

    world.run("revoke it --file nothing.txt --store store").exits(2).stderr_has("--all");
    world.run("revoke it --file Example/data --store store").exits(0).stdout_has(&first);
    world.run("gc --store store").exits(0);
    assert_eq!(world.sh("ls store/archives"), format!("{clean}.tar.gz\n"));
    assert_eq!(world.sh("for file in store/sources/*; do tar tzf $file; done"), "src/P.jl\n");
    world.run(&format!("verify {STORE}")).exits(0);
    world.run(&format!("exec it --earlier {STORE}")).exits(0).stdout_has("clean");
}

#[test]
fn a_bucket_that_keeps_versions_is_not_said_to_be_clean() {
    let world = World::new();
    leaked(&world);
    let server = S3Server::minio();
    server.keep_versions();
    let address = format!("s3://{BUCKET}/store");
    let bucket =
        jlkiln_dist::store::Store::open_with(&address, &s3::settings(&server.endpoint)).unwrap();
    for key in world.sh("cd store && find * -type f").lines() {
        bucket.put(key, jlkiln_dist::store::Body::File(&world.path("store").join(key))).unwrap();
    }
    let run = |line: &str| {
        Ran::of(
            world
                .command("home", &format!("{line} --store {address}"))
                .envs(s3::variables(&server.endpoint)),
        )
    };
    run("revoke it --all").exits(0);
    run("gc").exits(1).stderr_has("earlier versions");
}
