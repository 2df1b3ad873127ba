//! `stage`, `job` and `publish` by hand, and what `publish` will not sign.

use serde_json::Value;

use crate::harness::{QUICKEST, Ran, STORE, World};
use crate::windows;

/// The options that name the new order.
pub fn stage(world: &World, project: &str) -> String {
    let report = world
        .run(&format!("stage {project} --staging staging --store store --json"))
        .exits(0)
        .json();
    format!("--staging staging --order {}", report["order"].as_str().unwrap())
}

fn statuses(report: &Value) -> Vec<&str> {
    report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|check| check["status"].as_str().unwrap())
        .collect()
}

#[test]
fn only_the_results_that_the_order_asked_for_are_signed_and_a_bad_one_stops_no_other() {
    let world = World::new();
    world.hello(QUICKEST);
    let broken = "[[artifact]]\nname = 'broken'\nkind = 'app'\npackages = ['Random']\n";
    world.edit(
        "hello/jlkiln.toml",
        "[matrix]",
        &format!("[matrix]\nos = ['{}', 'debian-10']", world.os()),
    );
    world.write("hello/jlkiln.toml", world.read("hello/jlkiln.toml") + broken + QUICKEST);
    let order = stage(&world, "hello");
    let job = |task: &str| world.run_as("runner", &format!("job {task} {order}"));
    let publish = |store: &str| {
        let line = format!("publish hello {order} --store {store} --json");
        Ran::of(world.command("bare", &line).env("PATH", "/nonexistent"))
    };
    assert_eq!(statuses(&publish("early").exits(0).json()), ["untested"; 4]);

    job("1.1").exits(0).stderr_has("its build has not passed");
    job("3").exits(2).stderr_has("no task 3");
    job("2 1").exits(1).stdout_has("no app entry point");
    job("1.1 2.1").exits(0);
    job("1.2").exits(3).stderr_has("Correct that runner's labels");
    assert!(!world.path("runner/keys").exists());
    world.sh("rm $(grep -l broken staging/staging-v1/answers/*) && cp -r staging honest");
    assert_eq!(statuses(&publish("store").exits(1).json()), ["pass", "untested", "fail", "fail"]);
    world.run_as("user", "exec hello --store store --key bare/keys/jlkiln.pub").exits(0);

    for (number, (tampering, complaint, expected)) in [
        (
            "for file in archives/*; do echo more >> $file; done",
            "its size is not",
            ["untested", "untested", "fail", "fail"],
        ),
        (
            "sed -i 's/\"fail\"/\"pass\"/' records/*",
            "was changed",
            ["pass", "untested", "untested", "untested"],
        ),
        (
            "passed=$(basename $(grep -l tree_sha1 $(grep -l '\"image\": {' records/*)) .json)
             sed -i -E \"s/[0-9a-f]{64}/$passed/\" answers/*",
            "it is of another job",
            ["untested"; 4],
        ),
    ]
    .into_iter()
    .enumerate()
    {
        world.sh(&format!(
            "rm -r staging && cp -r honest staging && cd staging/staging-v1 && {tampering}"
        ));
        assert_eq!(
            statuses(&publish(&format!("store{number}")).exits(3).stdout_has(complaint).json()),
            expected
        );
    }
    world.sh("sed -i s/hello/other/ staging/staging-v1/orders/*");
    publish("store").exits(1).stdout_has("was changed in");
    world
        .run(&format!("job 1 {}", order.replace("staging staging", "staging elsewhere")))
        .exits(1)
        .stderr_has("the same staging store");
}

#[test]
fn publishing_sweeps_only_old_files_of_staging_even_where_that_is_the_store() {
    let world = World::new();
    world.locked_package("");
    world.config("P", "", "kind = 'sysimage'");
    let order = stage(&world, "P");
    let old = format!("staging/staging-v1/logs/{}.txt", jlkiln_matrix::Digest::of("old"));
    world.write(&old, "old");
    world.sh(&format!("echo old > staging/mine && touch -d '8 days ago' staging/mine {old}"));
    world.run(&format!("publish P {order} --store staging")).exits(0);
    assert!(world.path("staging/mine").exists() && !world.path(&old).exists());
    world.run(&format!("publish P {order} --store store --require-all")).exits(1);
    world.run(&format!("verify {STORE}")).exits(0);
}

#[test]
fn a_windows_build_is_pinned_and_staged_from_linux() {
    let world = World::new();
    world.julia("1.12.5");
    let server = windows::official_site(&world);
    windows::project(&world);
    world.config(
        "P",
        &format!("julia = '1.12'\nos = ['windows-2022', '{}']", world.os()),
        "kind = 'sysimage'",
    );

    let tasks = |ran: Ran| ran.exits(0).json()["tasks"].as_array().unwrap().len();
    assert_eq!(
        tasks(
            world
                .run("stage P --staging staging --json")
                .stderr_has("is not pinned for x86_64-w64-mingw32")
        ),
        2
    );
    world.run("lock P --locked").exits(0);
    let mut lock = world.command("home", "lock P");
    Ran::of(
        lock.env("JLKILN_JULIA_SOURCE", "conda-forge,official").env("JULIAUP_SERVER", &server.url),
    )
    .exits(0)
    .stdout_has("Julia 1.12 on x86_64-w64-mingw32 is 1.12.5 from official");
    assert!(
        world.read("P/jlkiln.lock").contains(&jlkiln_matrix::Digest::of("runtime").to_string())
    );

    world.sh("rm -r staging");
    assert_eq!(tasks(world.run("stage P --staging staging --locked --json")), 4);
    let order: Value = serde_json::from_str(&world.sh("cat staging/staging-v1/orders/*")).unwrap();
    let [windows, linux] = [0, 1].map(|lot| &order["content"]["lots"][lot]["build"]["wanted"]);
    assert_eq!(
        (&windows["options"]["backend"], &windows["options"]["relocate"]),
        (&"packagecompiler".into(), &false.into())
    );
    assert!(
        windows["packages"].to_string().contains("PackageCompiler")
            && !linux.to_string().contains("PackageCompiler")
    );
}
