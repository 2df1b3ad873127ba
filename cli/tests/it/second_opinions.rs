//! Two real agents build one image, and the publisher signs it only if they agree.

use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_dist::signing::seal;
use jlkiln_matrix::Digest;
use jlkiln_matrix::record::Record;
use jlkiln_testkit::nats::NatsServer;
use serde_json::{Value, json};

use crate::harness::{QUICK, Ran, STORE, World, verdict};
use crate::queue::agent;

const STAGING: &str = "staging/staging-v1";

fn publish(world: &World, submitted: &Value) -> Ran {
    let order = submitted["order"].as_str().unwrap();
    world.run(&format!("publish P --staging staging --store store --order {order} --json"))
}

fn signed_archives(world: &World) -> String {
    world.sh("find store -path '*/archives/*' -o -path '*/attestations/*' | wc -l")
}

/// Puts a changed record of the second build in staging, as any machine that can write there could.
fn forge(world: &World, record: &str, change: impl Fn(&mut Record)) -> String {
    let text = world.read(&format!("{STAGING}/records/{record}.json"));
    let mut forged: Record = serde_json::from_str(&text).unwrap();
    change(&mut forged);
    let digest = Digest::of(forged.to_bytes()).to_string();
    world.write(&format!("{STAGING}/records/{digest}.json"), forged.to_bytes());
    world.sh(&format!("sed -i s/{record}/{digest}/ {STAGING}/answers/*"));
    digest
}

#[test]
fn an_image_is_signed_only_if_a_second_agent_builds_the_same_bytes() {
    let world = World::new();
    let nats = NatsServer::new();
    // An agent that has this file puts other code in the image.
    let implant = json!(world.path("implant"));
    let code = format!(
        "const WORD = isfile({implant}) ? \"swapped\" : \"honest\"
         julia_main()::Cint = (println(Core.stdout, WORD); 0)"
    );
    world.locked_package(&code);
    let id = |home: &str| world.run_as(home, "doctor --json").json()["builder"].clone();
    let builders = json!([id("one"), id("two")]);
    let options = format!("kind = 'app'\ntrim = true\nsecond_opinion = true\n{QUICK}");
    world.config("P", "", &format!("{options}\n[publish]\nbuilders = {builders}"));
    world.key();
    let line = format!("submit P --staging staging --store store --json {}", nats.arguments());

    // With one agent there is no second opinion, and so nothing to sign.
    world.write("implant", "");
    let _one = agent(&world, &nats, "one");
    let report = publish(&world, &world.run(&line).exits(0).json()).exits(0).json();
    assert_eq!(verdict(&report["checks"]), "untested");
    assert!(report["checks"][0]["reason"].as_str().unwrap().contains("no other agent"));
    assert_eq!(signed_archives(&world), "0\n");

    world.sh("rm -r store implant");
    let _two = agent(&world, &nats, "two");
    // The order is the same, so the swapped image still stands as its first build.
    let swapped = world.run(&line).exits(1).json();
    assert_eq!([&swapped["agents"]["1"], &swapped["agents"]["1.again"]], ["one", "two"]);
    let report = publish(&world, &swapped).exits(1).json();
    assert_eq!(verdict(&report["builds"]), "fail builds-disagree");
    assert_eq!(report["builds"][0]["findings"][0]["package"], "P");
    assert_eq!(signed_archives(&world), "0\n");
    world.run_as("user", &format!("fetch it {STORE}")).exits(1);

    the_first_agent_cannot_vouch_for_itself(&world, &swapped, &report);

    world.edit("P/src/P.jl", "honest", "truthful");
    let report = publish(&world, &world.run(&line).exits(0).json()).exits(0).json();
    let second = report["builds"][0]["second_opinion"].as_str().unwrap();
    let fetched = world.run_as("user", &format!("fetch it {STORE} --json")).exits(0);
    assert_eq!(fetched.stderr_has("Reproduced").json()["reproduced"], true);
    assert_eq!(world.run_as("user", "exec it").stdout, "truthful\n");
    world.sh("grep -rq 'a second build gave the same bytes' store/cells");
    let payload =
        r#"grep -oh '"payload": *"[^"]*' store/attestations/* | cut -d'"' -f4 | base64 -d"#;
    assert!(world.sh(payload).contains(second));
    world.run("gc --store store").exits(0);
    world.run(&format!("verify {STORE}")).exits(0);
    world.sh(&format!("rm store/records/{second}.json"));
    world.run(&format!("verify {STORE}")).exits(1).stderr_has(second);
}

/// It rewrites the second agent's failure as a pass, under each seal that it can make.
fn the_first_agent_cannot_vouch_for_itself(world: &World, submitted: &Value, report: &Value) {
    let own_key = SecretKey::load(&world.path("one/keys/builder.key")).unwrap();
    let other_key = SecretKey::load(&world.path("two/keys/builder.key")).unwrap().public();
    let mut record = report["builds"][0]["record"].as_str().unwrap().to_owned();
    for (key, claimed_key, objection) in [
        (&own_key, None, "cannot give the second opinion"),
        (&SecretKey::generate(), None, "is not in `publish.builders`"),
        (&own_key, Some(other_key), "signature is forged"),
    ] {
        record = forge(world, &record, |second| {
            let first = second.build_job().unwrap().repeats.as_ref().unwrap().record;
            let first = world.read(&format!("{STAGING}/records/{first}.json"));
            let first: Record = serde_json::from_str(&first).unwrap();
            *second = Record { job: second.job.clone(), ..first };
            let mut seal = seal::sign(second, key);
            seal.key = claimed_key.map_or(seal.key, |key| key.to_pem());
            second.seal = Some(seal);
        });
        publish(world, submitted).exits(3).stderr_has(objection);
        assert_eq!(signed_archives(world), "0\n");
    }
}
