//! `run`, the staged steps and agents follow the same rules.

use jlkiln_testkit::nats::NatsServer;
use serde_json::{Value, json};

use crate::harness::{HARMLESS, QUICKEST, Ran, World, stop_with, verdict};
use crate::orders::stage;
use crate::{queue, shell_app, snapshots};

/// Each build and check of a run, without what differs between two runs of it.
fn results(report: &Value) -> Vec<String> {
    let jobs = ["builds", "checks"].iter().flat_map(|list| report[list].as_array().unwrap());
    let describe = |job: &Value| {
        let system = job["os"].as_str().unwrap_or("build");
        let cached = if job["cached"] == true { " cached" } else { "" };
        format!(
            "{} {system}: {}{cached}",
            job["artifact"].as_str().unwrap(),
            verdict(&json!([job]))
        )
    };
    jobs.map(describe).collect()
}

fn under(world: &World, isolation: &str, line: &str) -> Ran {
    Ran::of(world.command("home", line).env("JLKILN_ISOLATION", isolation))
}

#[test]
fn reuse_a_failed_build_and_an_unserved_cell_come_out_the_same_by_every_route() {
    let own = World::new().os();
    let world = shell_app::published(&format!("os = ['{own}', 'debian-10']"), "true");
    let broken =
        "[[artifact]]\nname = 'broken'\nkind = 'app'\ntrim = true\npackages = ['Base64']\n";
    world.write("P/jlkiln.toml", world.read("P/jlkiln.toml") + broken + QUICKEST);
    world.sh("mv store original");
    let expected = [
        "it build: pass cached".to_owned(),
        "broken build: fail no-entry-point".into(),
        format!("it {own}: pass cached"),
        "it debian-10: untested".into(),
        format!("broken {own}: fail no-entry-point"),
        "broken debian-10: fail no-entry-point".into(),
    ];
    let assert_route = |route: &dyn Fn() -> Ran| {
        world.sh("rm -rf store staging home/seen-stores.json && cp -r original store");
        assert_eq!(results(&route().exits(1).json()), expected);
        let table = world.run("status --store store --json").exits(0).json();
        let statuses: Vec<&Value> =
            table["cells"].as_array().unwrap().iter().map(|it| &it["status"]).collect();
        assert_eq!(statuses, ["fail", "fail", "untested", "pass"]);
    };

    assert_route(&|| world.run("run P --store store --json"));
    assert_route(&|| {
        let order = stage(&world, "P");
        world.run(&format!("job 2 2.1 {order}")).exits(1).stderr_has("its build has not passed");
        world.run(&format!("publish P {order} --store store --json"))
    });
    let nats = NatsServer::new();
    let _agent = queue::agent(&world, &nats, "agent");
    assert_route(&|| {
        let options = format!("--staging staging --store store --json {}", nats.arguments());
        let submitted = world.run(&format!("submit P --patience 2 {options}")).exits(1).json();
        assert_eq!(results(&submitted), expected);
        let order = submitted["order"].as_str().unwrap();
        world.run(&format!("publish P --staging staging --order {order} --store store --json"))
    });
}

#[test]
fn a_pass_under_weak_isolation_is_reused_only_where_there_is_none_stronger() {
    let world = shell_app::published("", "");
    world.write("only-here", "x");
    shell_app::write_project(&world, "", &format!("cat '{}'", world.path("only-here").display()));
    let check =
        |ran: Ran| results(&ran.json()).pop().unwrap().split_once(": ").unwrap().1.to_owned();
    let run = |isolation| check(under(&world, isolation, "run P --store store --json"));
    assert_eq!(
        [run("unshare"), run("unshare"), run("environment")],
        ["pass", "pass cached", "pass cached"]
    );

    // Whoever stages an order cannot know how the check will be isolated, so the runner decides.
    let order = stage(&world, "P");
    let by_steps = |isolation| {
        under(&world, isolation, &format!("job 1.1 {order}"));
        check(world.run(&format!("publish P {order} --store store --json")))
    };
    assert_eq!(by_steps("unshare"), "pass cached");
    let nats = NatsServer::new();
    let _agent = queue::agent(&world, &nats, "agent");
    let submitted =
        world.run(&format!("submit P --staging staging --store store --json {}", nats.arguments()));
    assert_eq!(check(submitted), "fail baked-build-path");
    assert_eq!(run("bubblewrap"), "fail baked-build-path");
    assert_eq!(run("unshare"), "flaky", "a weak pass does not make it green again");
}

#[test]
fn a_pass_is_not_reused_once_another_jlkiln_has_seen_its_image_fail() {
    let world = shell_app::published("", "");
    let marker = world.path("marker");
    shell_app::write_project(&world, "", &format!("! test -e '{}'", marker.display()));
    under(&world, "unshare", "run P --store store").exits(0);
    world.write("marker", "");
    let order = stage(&world, "P --recheck");
    world.alter_jlkiln(HARMLESS);
    under(&world, "unshare", &format!("job 1.1 {order}")).exits(1);
    world.restore_jlkiln();
    world.run(&format!("publish P {order} --store store")).exits(1);
    under(&world, "unshare", "run P --store store").exits(1).stderr_has("Checking");
}

#[test]
fn a_check_cannot_see_the_sources_by_any_route() {
    let world = shell_app::published("", "");
    let source = world.path("P/src/P.jl");
    shell_app::write_project(&world, "", &format!("! test -e '{}'", source.display()));
    under(&world, "unshare", &format!("job 1.1 {}", stage(&world, "P")))
        .exits(0)
        .stderr_has("Passed");
    under(&world, "unshare", "run P --store store").exits(0).stderr_has("Passed");

    let nats = NatsServer::new();
    world.write("agent.toml", nats.agent_config("agent", "staging", ""));
    let mut command = world.command("agent", "agent --config agent.toml");
    let _agent = world.start("agent", command.env("JLKILN_ISOLATION", "unshare"));
    let line = format!("submit P --staging staging --store store --recheck {}", nats.arguments());
    world.run(&line).exits(0).stderr_has("Passed");
}

#[test]
fn a_failing_program_is_not_excused_by_what_it_prints() {
    for words in ["ENOSPC: No space left on device", "bwrap: no such luck"] {
        let world = shell_app::published("", &format!("echo '{words}'; exit 1"));
        let report = world.run("run P --store store --json").exits(1).json();
        assert_eq!(verdict(&report["checks"]), "fail smoke-test-failed", "{words}");
    }
}

#[test]
fn the_results_of_another_jlkiln_are_published_under_its_own_drivers() {
    let world = shell_app::published("", "true");
    world.edit("P/src/P.jl", "module P", "module P # edited");
    let order = stage(&world, "P");
    world.alter_jlkiln(HARMLESS);
    world.run(&format!("job 1 1.1 {order}")).exits(0).stderr_has("written by another release");
    world.restore_jlkiln();
    let report = world.run(&format!("publish P {order} --store store --json")).exits(0).json();
    assert_eq!(verdict(&report["checks"]), "pass");

    let json = |pattern: &str| -> Value {
        serde_json::from_str(&world.sh(&format!("cat {pattern}"))).unwrap()
    };
    let asked = &json("staging/staging-v1/orders/*")["content"]["lots"][0]["build"]["wanted"];
    let build = &report["builds"][0];
    let record = json(&format!("store/records/{}.json", build["record"].as_str().unwrap()));
    let digest = record["job"]["inputs"]["jlkiln"].as_str().unwrap();
    assert_ne!(digest, asked["inputs"]["jlkiln"].as_str().unwrap());
    let attestation = json(&format!(
        "store/attestations/{}.json",
        record["image"]["archive"]["sha256"].as_str().unwrap()
    ));
    let statement = world.sh(&format!("echo {} | base64 -d", attestation["payload"]));
    assert!(statement.contains(digest), "{statement}");
    world.run("stage P --staging staging --store store").exits(0).stderr_has("it: jlkiln changed");
}

#[test]
fn a_run_shows_the_advisories_of_every_cell_and_can_leave_no_trace() {
    let world = World::new();
    world.package("P", &stop_with("stop here"));
    world.config(
        "P",
        &format!("julia = '1.10.4'\nos = ['{}', 'debian-13']", world.os()),
        "kind = 'sysimage'",
    );
    let ran = world.run("run P --no-publish").exits(1).stdout_has("stop here");
    assert_eq!(ran.stderr.matches("executable stack, which debian-13 refuses").count(), 1);
    for written in ["P/jlkiln.lock", "home/keys/jlkiln.key", "home/stores"] {
        assert!(!world.path(written).exists(), "{written}");
    }
}

#[test]
fn what_a_run_prints() {
    let world = shell_app::published("", "echo checked");
    snapshots::assert_output(&world, "run_passes", "run P --store store");
    snapshots::assert_output(&world, "fetch", "fetch it --store store");
    shell_app::write_project(&world, "", "echo 'ERROR: it broke'; exit 1");
    snapshots::assert_output(&world, "stage", "stage P --staging staging --store store");
    snapshots::assert_output(&world, "run_fails", "run P --store store");
}
