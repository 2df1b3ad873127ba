//! Agents and submitters, as processes of their own, around a real NATS server.

use jlkiln_testkit::nats::{Logins, NatsServer, REPOSITORY};
use jlkiln_testkit::s3::{self, BUCKET, S3Server};
use jlkiln_testkit::wait_until;
use serde_json::{Value, json};

use crate::harness::{Background, QUICKEST, Ran, STORE, World, stop_with, verdict};

pub fn agent<'a>(world: &'a World, nats: &NatsServer, name: &str) -> Background<'a> {
    world.write(&format!("{name}.toml"), nats.agent_config(name, "staging", ""));
    let mut agent =
        world.start(name, &mut world.command(name, &format!("agent --config {name}.toml")));
    agent.wait_for("Ready");
    agent
}

/// A project whose build waits, for two minutes at most, until the file `gate` exists, and then
/// fails.
fn gated() -> World {
    let world = World::new();
    let gate = json!(world.path("gate"));
    world.locked_package(&format!(
        "timedwait(() -> isfile({gate}), 120)\n{}",
        stop_with("through the gate")
    ));
    world.config("P", "", "kind = 'sysimage'");
    world
}

fn submit<'a>(world: &'a World, nats: &NatsServer, name: &str) -> Background<'a> {
    let line = format!("submit P --staging staging --lease 3 --json {}", nats.arguments());
    world.start(name, &mut world.command("home", &line))
}

fn count(world: &World, folder: &str) -> usize {
    std::fs::read_dir(world.path("staging/staging-v1").join(folder)).map_or(0, Iterator::count)
}

fn julias(world: &World) -> usize {
    world.processes("\0").iter().filter(|line| line.contains("bin/julia")).count()
}

/// The build has run to its end once, and left nothing behind.
#[track_caller]
fn assert_one_result(world: &World, submitter: Background<'_>, agent: &str) -> Value {
    let report = submitter.finish().exits(1).json();
    assert_eq!(verdict(&report["builds"]), "fail package-precompile-failure");
    assert_eq!(report["agents"], json!({ "1": agent }));
    assert_eq!((count(world, "records"), count(world, "answers"), julias(world)), (1, 1, 0));
    report
}

#[test]
fn one_agent_builds_and_another_checks_an_image_that_a_user_then_runs() {
    let world = World::new();
    let nats = NatsServer::new();
    let minio = S3Server::minio();
    let staging = format!("s3://{BUCKET}/farm");
    let with_s3 = |home: &str, line: &str| {
        let mut command = world.command(home, line);
        command.envs(s3::variables(&minio.endpoint));
        command
    };
    world.hello(QUICKEST);
    world.julia("1.12.5");
    // No agent serves the system with the oldest libc, which must not keep the image from being
    // built.
    world.edit(
        "hello/jlkiln.toml",
        "[matrix]",
        &format!("[matrix]\nos = ['debian-10', '{}']", world.os()),
    );
    let _agents = ["build", "check"].map(|only| {
        world.write(
            &format!("{only}.toml"),
            nats.agent_config(only, &staging, &format!("only = '{only}'")),
        );
        let mut agent =
            world.start(only, &mut with_s3(only, &format!("agent --config {only}.toml")));
        agent.wait_for("Ready");
        agent
    });
    let farm = || {
        let line = format!(
            "submit hello --staging {staging} --store store --patience 4 --json {}",
            nats.arguments()
        );
        let report = Ran::of(&mut with_s3("home", &line)).exits(0).json();
        let line = format!(
            "publish hello --staging {staging} --store store --order {}",
            report["order"].as_str().unwrap()
        );
        Ran::of(&mut with_s3("home", &line))
            .exits(0)
            .stdout_has("no agent for owner/package.jl could take it within 4 s");
        report
    };

    let report = farm();
    assert_eq!(report["agents"], json!({ "1": "build", "1.2": "check" }));
    assert_eq!([0, 1].map(|at| report["checks"][at]["status"].clone()), ["untested", "pass"]);
    assert_eq!(
        world.run_as("user", &format!("exec hello {STORE} -- farm")).exits(0).stdout,
        "Hello, farm!\n"
    );

    world.edit("hello/jlkiln.toml", "kiln", "oven");
    assert_eq!(farm()["agents"], json!({ "1.2": "check" }), "only the check is run again");
    assert_eq!(julias(&world), 0);
}

#[test]
fn the_job_of_a_killed_agent_goes_to_another_and_a_second_submitter_shares_it() {
    let world = gated();
    let nats = NatsServer::new();
    let doomed = agent(&world, &nats, "doomed");
    let mut first = submit(&world, &nats, "first");
    first.wait_for("precompile");
    world
        .run(&format!("agents {}", nats.arguments()))
        .exits(0)
        .stdout_has("it for x86_64-linux-gnu, Julia 1.12.5 (precompile");
    let _heir = agent(&world, &nats, "heir");
    let mut second = submit(&world, &nats, "second");
    second.wait_for("by doomed");

    drop(doomed);
    first.wait_for("by heir");
    world.write("gate", "");
    assert_eq!(assert_one_result(&world, first, "heir"), assert_one_result(&world, second, "heir"));
    assert_one_result(&world, submit(&world, &nats, "third"), "heir");
}

#[test]
fn a_job_outlasts_its_lease_and_a_restart_of_the_server() {
    let world = gated();
    let mut nats = NatsServer::new();
    let mut busy = agent(&world, &nats, "busy");
    let mut submitter = submit(&world, &nats, "submitter");
    submitter.wait_for("precompile");
    let mut idle = agent(&world, &nats, "idle");

    nats.kill();
    submitter.wait_for("Waiting for up to 300 s");
    idle.wait_for("Trying until it answers");
    nats.start();
    idle.wait_for("Connected again");
    std::thread::sleep(std::time::Duration::from_secs(8));
    // The result is ready while the server is away once more.
    nats.kill();
    world.write("gate", "");
    busy.wait_for("Failed");
    nats.start();
    assert_one_result(&world, submitter, "busy");
    assert!(!idle.log().contains("Building"), "{}", idle.log());
}

#[test]
fn a_job_is_queued_again_if_the_server_loses_its_data() {
    let world = gated();
    let mut nats = NatsServer::new();
    let mut agent = agent(&world, &nats, "agent");
    let mut submitter = submit(&world, &nats, "submitter");
    submitter.wait_for("precompile");
    nats.wipe();
    agent.wait_for("Stopped");
    world.write("gate", "");
    assert_one_result(&world, submitter, "agent");
}

#[test]
fn a_submitter_that_may_not_create_the_queue_waits_for_the_first_agent() {
    let world = gated();
    let nats = NatsServer::new();
    let ask = |options: &str| world.run(&format!("agents {options} {}", nats.arguments()));
    ask("--patience 1").exits(0).stdout_has("No agent takes jobs");
    let mut early = submit(&world, &nats, "early");
    let mut cancelled = submit(&world, &nats, "cancelled");
    ask("--patience 1 --ping 1")
        .exits(3)
        .stderr_has("has no queue yet")
        .stderr_has("Start an agent");
    cancelled.wait_for("has no queue yet");
    cancelled.signal("INT");
    cancelled.finish().exits(130);

    early.wait_for("has no queue yet");
    world.write("gate", "");
    let _agent = agent(&world, &nats, "agent");
    assert_one_result(&world, early, "agent");
}

#[test]
fn cancelling_stops_the_agent_and_the_job_can_be_submitted_again() {
    let world = gated();
    let nats = NatsServer::new();
    let mut agent = agent(&world, &nats, "agent");
    let mut submitter = submit(&world, &nats, "submitter");
    submitter.wait_for("precompile");
    submitter.signal("INT");
    let ended = submitter.finish().exits(130);
    agent.wait_for("Stopped");
    assert_eq!((count(&world, "records"), count(&world, "answers"), julias(&world)), (0, 1, 0));
    let order = &ended.stderr.split("Staged order ").nth(1).unwrap()[..64];
    world
        .run(&format!("publish P --staging staging --order {order}"))
        .exits(0)
        .stdout_has("it was cancelled");

    world.sh("touch gate && rm -r home/stores");
    assert_eq!(assert_one_result(&world, submit(&world, &nats, "again"), "agent")["order"], order);
}

#[test]
fn an_agent_drains_on_one_signal_and_hands_its_job_back_on_a_second() {
    let world = gated();
    let nats = NatsServer::new();
    let mut hurried = agent(&world, &nats, "hurried");
    let mut submitter = submit(&world, &nats, "submitter");
    submitter.wait_for("precompile");
    let mut patient = agent(&world, &nats, "patient");
    hurried.signal("TERM");
    hurried.wait_for("Draining");
    hurried.signal("TERM");
    hurried.finish().exits(0).stderr_has("Stopped");

    patient.wait_for("Building");
    patient.signal("TERM");
    patient.wait_for("Draining");
    world.write("gate", "");
    patient.finish().exits(0);
    assert_one_result(&world, submitter, "patient");
}

#[test]
fn a_job_that_keeps_killing_agents_is_given_up() {
    let world = gated();
    let nats = NatsServer::new();
    let mut victim = Some(agent(&world, &nats, "first"));
    let submitter = submit(&world, &nats, "submitter");
    for name in ["first", "second", "third"] {
        victim.take().unwrap_or_else(|| agent(&world, &nats, name)).wait_for("Building");
    }
    let spared = agent(&world, &nats, "spared");
    let report = submitter
        .finish()
        .exits(3)
        .stdout_has("each agent that ran it died: first, second, third")
        .json();
    assert_eq!(report["checks"][0]["status"], "untested");
    assert!(!spared.log().contains("Building"));
    wait_until("Julia to end", || julias(&world) == 0);
    assert_eq!(count(&world, "answers"), 1);
}

#[test]
fn only_those_with_credentials_get_in_and_agents_take_only_their_own_repositories() {
    let world = World::new();
    let nats = NatsServer::new();
    let _agent = agent(&world, &nats, "agent");
    let arguments = nats.arguments();
    let password = nats.file("package").display().to_string();
    let ping = |arguments: &str| world.run(&format!("agents --ping 30 --patience 2 {arguments}"));
    ping(&arguments).exits(0).stdout_has("1 agents answered 30 of 30");

    world.write("wrong", "agent:not-the-password");
    world.edit("agent.toml", &nats.file("agent").display().to_string(), "wrong");
    let refused = world.run("agent --config agent.toml").exits(3).stderr_has("refused this client");
    assert!(!refused.stderr.contains("not-the-password"));
    world.package("P", "");
    world
        .run(&format!("submit P --staging staging {}", arguments.replace(&password, "wrong")))
        .exits(3)
        .stderr_has("refused this client");

    let other = arguments.replace(REPOSITORY, "owner/Other.jl");
    ping(&other).exits(3).stderr_has("ermissions");
    ping(&other.replace(&password, &nats.file("agent").display().to_string()))
        .exits(1)
        .stdout_has("answered 0 of 30");
    world
        .run(&format!("agents --server {} --repository a/b", nats.url()))
        .exits(2)
        .stderr_has("is not trusted");
    world
        .run("agents --server nats://user:secret@127.0.0.1:1 --repository a/b")
        .exits(2)
        .stderr_has("Put them in a file");
}

#[test]
fn each_kind_of_credentials_works_however_its_file_was_saved() {
    for logins in [Logins::creds_files(), Logins::seeds(), Logins::token(), Logins::passwords()] {
        let world = World::new();
        let nats = NatsServer::with(logins);
        let _agent = agent(&world, &nats, "agent");
        let own = nats.file("package").display().to_string();
        let ping = |file: &str| {
            world.run(&format!("agents --ping 3 {}", nats.arguments().replace(&own, file)))
        };
        let from_notepad =
            format!("\u{feff}{}\n", std::fs::read_to_string(&own).unwrap()).replace('\n', "\r\n");
        world.write("utf-8", &from_notepad);
        world.write(
            "utf-16",
            from_notepad.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        );
        for file in [&own, "utf-8", "utf-16"] {
            ping(file).exits(0).stdout_has("answered 3 of 3");
        }
        ping(&nats.file("stranger").display().to_string())
            .exits(3)
            .stderr_has("refused this client");
    }
}

#[test]
fn an_agents_config_is_checked_and_its_credentials_are_hidden_from_jobs() {
    let world = World::new();
    let nats = NatsServer::new();
    let shipped =
        std::fs::read_to_string(jlkiln_testkit::repository().join("deploy/agent.toml")).unwrap();
    let is_setting = |line: &&str| line.contains(" = ") || line.starts_with('[');
    let every_key: Vec<&str> =
        shipped.lines().map(|line| line.trim_start_matches("# ")).filter(is_setting).collect();
    for (config, complaint) in [
        (every_key.join("\n"), "is not a root file system"),
        ("server = 'x'".into(), "lists no repository"),
        ("server = 'x'\njbos = 1".into(), "Did you mean `jobs`"),
        (nats.agent_config("a", "staging", "jobs = 0"), "1 or more"),
        (nats.agent_config("a", "ftp://staging", ""), "is not a store"),
    ] {
        world.write("bad.toml", config);
        world.run("agent --config bad.toml").exits(2).stderr_has(complaint);
    }

    world.write("secret", "agent:first-password");
    world.write(
        "agent.toml",
        nats.agent_config("agent", "staging", "")
            .replace(&nats.file("agent").display().to_string(), "secret"),
    );
    let mut agent = world.start("agent", &mut world.command("agent", "agent --config agent.toml"));
    agent.wait_for("Ready");
    let secret = json!(world.path("secret"));
    world.locked_package(&stop_with(&format!(
        "it holds [$(try read({secret}, String) catch; \"\" end)]"
    )));
    world.config("P", "", "kind = 'sysimage'");
    submit(&world, &nats, "submitter").finish().exits(1).stdout_has("it holds []");
}

#[test]
fn an_agent_notices_that_its_system_was_upgraded() {
    let world = World::new();
    let nats = NatsServer::new();
    world.write("root/lib/libc.so.6", "release version 2.31.\n");
    world.write("root/etc/os-release", "ID=debian\nVERSION_ID=11");
    world.write("agent.toml", nats.agent_config("agent", "staging", "roots = ['root']"));
    let mut agent = world.start("agent", &mut world.command("agent", "agent --config agent.toml"));
    agent.wait_for("Ready");
    let ask = |options: &str| world.run(&format!("agents {options} {}", nats.arguments())).exits(0);
    ask("--json").stdout_has("debian-11");
    world.edit("root/etc/os-release", "11", "13");
    std::thread::sleep(std::time::Duration::from_secs(4));
    ask("--ping 1");
    ask("--json").stdout_has("debian-13");
}

#[test]
fn an_account_with_limits_gets_streams_that_fit_or_a_reason() {
    let world = World::new();
    let roomy = NatsServer::with(Logins::with_storage(100 << 20));
    agent(&world, &roomy, "agent");
    let tight = NatsServer::with(Logins::with_storage(1 << 20));
    world.write("tight.toml", tight.agent_config("tight", "staging", ""));
    let agent = world.start("tight", &mut world.command("home", "agent --config tight.toml"));
    agent.finish().exits(3).stderr_has("will not create the stream JLKILN");
}
