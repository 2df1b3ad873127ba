//! Which image a user ends up running, and what they are told about it.

use std::net::TcpListener;

use jlkiln_testkit::results::{Results, cell, failure};
use jlkiln_testkit::s3::{self, BUCKET, S3Server};
use jlkiln_testkit::web::{self, Server};

use crate::harness::{Ran, STORE, World};
use crate::orders::stage;
use crate::shell_app;

/// A store with an app that prints "one", and a user who has fetched it.
fn fetched() -> (World, Results) {
    let world = World::new();
    let mut results = Results::default();
    results.pass(&cell(&format!("it {} 1.12", world.os())), "one");
    world.publish("store", &mut results);
    world.run_as("user", &format!("fetch it {STORE}")).exits(0);
    (world, results)
}

#[test]
fn the_last_good_image_outlasts_a_failure_but_not_its_revocation() {
    let (world, mut results) = fetched();
    let cell = cell(&format!("it {} 1.12", world.os()));
    let broken = results.build(&cell, "two");
    results.check(&cell, &broken, failure("runtime-crash"));
    world.publish("store", &mut results);
    let ran = world.run_as("new", &format!("exec it {STORE}")).exits(0).stdout_has("one");
    ran.stderr_has("The status of the newest is fail (runtime-crash)");
    assert!(world.sh("cat store/cells/*").contains("This is the last one that did"));

    let token = format!("ghp_{}", "a1B2".repeat(9));
    world.run(&format!("revoke it --store store --reason leaks:{token}")).exits(0);
    world.run_as("user", &format!("fetch it {STORE}")).exits(1).stderr_has("leaks:[redacted]");
    let refused = world.run_as("user", "exec it").exits(1).stderr_has("revoked by its publisher");
    assert_eq!(refused.stdout, "");
    world.run("gc --store store").exits(0);
    assert_eq!(world.sh("find store/archives store/sources store/attestations -type f"), "");
    world.run(&format!("verify {STORE}")).exits(0);

    results.pass(&cell, "three");
    world.publish("store", &mut results);
    world.run_as("user", &format!("exec it {STORE}")).exits(0).stdout_has("three");
}

#[test]
fn revoked_sources_are_built_again_only_by_force_and_an_old_order_changes_nothing() {
    let world = shell_app::published("", "true");
    let old_order = stage(&world, "P --recheck");
    world.run(&format!("job 1.1 {old_order}")).exits(0);
    world.run("revoke it --store store --reason wrong").exits(0);
    let again = world.run("run P --store store").exits(0).stdout_has("revoked");
    again.stderr_has("its image was revoked (wrong)").stderr_lacks("Building");

    world.run("run P --store store --force").exits(0).stderr_has("Built");
    let index = world.read("store/index.json");
    let publish = format!("publish P {old_order} --store store");
    world.run(&publish).stderr_has("results are not published: 1");
    assert_eq!(world.read("store/index.json"), index);

    world.run(&format!("fetch it {STORE}")).exits(0);
    let exec_in_project =
        || Ran::of(world.command("home", "exec it -- true").current_dir(world.path("P")));
    assert_eq!(exec_in_project().exits(0).stderr, "");
    world.edit("P/src/P.jl", "module P", "module P # edited");
    exec_in_project().exits(0).stderr_has("src/P.jl is not the file that the image was built from");
}

#[test]
fn an_artifact_of_the_same_name_does_not_pass_for_another_publishers() {
    let (world, _) = fetched();
    let stranger = World::new();
    let mut results = Results::default();
    results.pass(&cell(&format!("it {} 1.12", world.os())), "other");
    stranger.publish("store", &mut results);
    world.sh(&format!("cp -r '{}' other", stranger.path("store").display()));
    let replaced = world.run_as("user", "fetch it --store other --key other/jlkiln.pub").exits(0);
    replaced.stderr_has("this replaces the `it` that came from");
    world.run_as("user", "exec it --key store/jlkiln.pub").exits(2).stderr_has("not installed");

    world.package("P", "");
    world.config("P", "", "kind = 'app'\n[publish]\nstore = '../store'");
    let mut in_project = world.command("user", "exec it");
    in_project.current_dir(world.path("P"));
    Ran::of(&mut in_project).exits(2).stderr_has("no key is named");
    Ran::of(in_project.args(["--key", "../store/jlkiln.pub"])).exits(0).stdout_has("one");
}

#[test]
fn damage_on_the_users_machine_is_mended_or_named() {
    let (world, _) = fetched();
    let fetch = || world.run_as("user", &format!("fetch it {STORE}"));
    world.sh("rm user/installs/it/*/bin/it");
    fetch().exits(0).stdout_has("is installed");
    world.write("user/installs/it/current.json", "{");
    world.run_as("user", "exec it").exits(2).stderr_has("Fetch the image again");
    fetch().exits(0);
    world.run_as("user", "exec it").exits(0).stdout_has("one");
    world.write("user/seen-stores.json", "");
    fetch().exits(2).stderr_has("seen-stores.json is damaged").stderr_lacks("publisher");

    let full = std::fs::File::create("/dev/full").unwrap();
    let mut status = world.command("home", &format!("status {STORE} --json"));
    Ran::of(status.stdout(full)).exits(3).stderr_has("cannot write to stdout");
}

#[test]
fn a_store_that_hangs_keeps_no_other_waiting() {
    let (world, _) = fetched();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let line =
        format!("status --store http://{} --key store/jlkiln.pub", silent.local_addr().unwrap());
    let mut hung = world.start("hung", &mut world.command("user", &line));
    let _connection = silent.accept().unwrap();
    world.run_as("user", &format!("status {STORE}")).exits(0);
    assert!(hung.is_running());
}

#[test]
fn a_password_in_an_address_is_sent_but_never_shown_or_saved() {
    let (world, _) = fetched();
    let folder = world.path("store");
    let server = Server::start(move |request| {
        let login = request.headers().iter().find(|header| header.field.equiv("Authorization"));
        if login.is_none_or(|header| header.value != "Basic bWU6Y2FuYXJ5") {
            return web::reply(request, 401, &[], "");
        }
        let bytes = std::fs::read(folder.join(&request.url()[1..])).unwrap();
        web::reply(request, 200, &[], bytes);
    });
    let fetch =
        |url: &str| world.run_as("new", &format!("fetch it --store {url} --key store/jlkiln.pub"));
    let url = server.url.replace("://", "://me:canary@");
    fetch(&url).exits(0).stderr_lacks("canary");
    fetch(&url.replace("me:", "you:")).exits(3).stderr_has("401").stderr_lacks("canary");
    fetch("s3://me:canary@bucket").exits(2).stderr_lacks("canary");
    world.run(&format!("renew --store store --url {url}")).exits(0);
    assert_eq!(world.sh("grep -rl canary store new/installs new/*.json || true"), "");
}

#[test]
fn s3_is_reached_through_the_proxy_that_the_environment_names() {
    let (world, _) = fetched();
    let proxy = S3Server::minio();
    let mut renew = world.command("home", &format!("renew --store s3://{BUCKET}/store"));
    // Nothing listens at this endpoint. MinIO answers a proxied request as it does any other.
    renew.envs(s3::variables("http://127.0.0.1:1")).env("HTTP_PROXY", &proxy.endpoint);
    renew.env_remove("NO_PROXY").env_remove("no_proxy").env_remove("http_proxy");
    Ran::of(&mut renew).exits(2).stderr_has("has no index");
}

#[test]
fn neither_a_token_in_the_config_nor_staging_is_taken_into_an_order() {
    let world = World::new();
    let token = format!("ghp_{}", "a1B2".repeat(9));
    shell_app::write_project(&world, "", &token);
    let stage = || world.run("stage P --staging P/staging --store store");
    stage().exits(2).stderr_has("holds a secret").stderr_lacks("a1B2");
    shell_app::write_project(&world, "", "true");
    stage().exits(0);
    stage().exits(0);
    let listed = world.sh("for file in P/staging/*/sources/*; do tar tzf $file; done");
    assert!(listed.contains("P.jl") && !listed.contains("staging"), "{listed}");
}
