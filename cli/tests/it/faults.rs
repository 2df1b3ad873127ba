//! Interruptions and unusable folders. After each, the next run works.

use std::process::{Child, Command, Stdio};

use jlkiln_testkit::wait_until;

use crate::harness::{QUICK, Ran, STORE, World, stop_with};
use crate::julias;

fn start_until(world: &World, phase: &str) -> Child {
    let log = std::fs::File::create(world.path("progress")).unwrap();
    let child = world
        .command("home", "run hello --store store")
        .stdout(Stdio::null())
        .stderr(log)
        .spawn()
        .unwrap();
    wait_until(phase, || world.read("progress").contains(phase));
    child
}

#[test]
fn a_run_that_is_interrupted_or_killed_leaves_nothing_behind_and_two_can_share_a_home() {
    let world = World::new();
    world.hello(QUICK);
    world.julia(julias::version());
    for (signal, phase, code) in [
        ("KILL", "s resolve", None),
        ("INT", "s precompile", Some(130)),
        ("KILL", "s scan", None),
        ("KILL", "s pack", None),
    ] {
        let mut child = start_until(&world, phase);
        Command::new("sh")
            .args(["-c", &format!("kill -{signal} {}", child.id())])
            .status()
            .unwrap();
        assert_eq!(child.wait().unwrap().code(), code);
        wait_until("its children to end", || world.processes("\0").is_empty());
        assert_eq!(world.sh("find store -type f ! -name .lock"), "", "nothing is half published");
    }
    let mut first = start_until(&world, "Building");
    world.run("run hello --store store").exits(0).stderr_has("Waiting");
    assert!(first.wait().unwrap().success());
    world.run(&format!("verify {STORE}")).exits(0);
    assert_eq!(world.sh("ls home/tmp"), "", "what the killed runs left has been swept up");
}

#[test]
fn a_build_that_was_killed_while_it_precompiled_does_not_hold_up_the_next() {
    let world = World::new();
    let gate = serde_json::json!(world.path("gate"));
    world.locked_package(&format!(
        "timedwait(() -> isfile({gate}), 120)\n{}",
        stop_with("through the gate")
    ));
    world.config("P", "", "kind = 'sysimage'");
    let killed = world.start("killed", &mut world.command("home", "run P"));
    wait_until("Julia's claim", || {
        !world.sh("find home -name '*.pidfile' 2>/dev/null || true").is_empty()
    });
    drop(killed);
    wait_until("its children to end", || world.processes("\0").is_empty());
    world.write("gate", "");
    assert!(
        !world
            .run("run P -v")
            .exits(1)
            .stdout_has("through the gate")
            .stderr
            .contains("Waiting for another")
    );
}

/// Runs `line` with `folder` mounted in this way.
fn with_mount(world: &World, mount: &[&str], folder: &str, line: &str) -> Ran {
    let place = world.path(folder);
    let rest = [place.to_str().unwrap(), env!("CARGO_BIN_EXE_jlkiln")];
    Ran::of(&mut world.wrapped(&[&["bwrap", "--dev-bind", "/", "/"], mount, &rest].concat(), line))
}

#[test]
fn a_read_only_home_and_a_disk_that_fills_up_in_any_phase_get_clear_errors() {
    let world = World::new();
    world.hello(QUICK);
    world.julia(julias::version());
    world.sh("mkdir -p home/cache-v1 home/tmp small");
    with_mount(&world, &["--ro-bind", world.path("home").to_str().unwrap()], "home", "run hello")
        .exits(3)
        .stderr_has("Set JLKILN_HOME to a writable folder");
    let cramped = |folder: &str, size: &str| {
        let mount = ["--size", size, "--tmpfs"];
        let ran = with_mount(&world, &mount, folder, "run hello --store store");
        assert!(!ran.stdout.contains("✗"), "a full disk is not the project's fault:\n{ran:?}");
        ran.exits(3).stderr_has("Free some")
    };
    cramped("home/cache-v1", "20000");
    cramped("home/cache-v1", "600000");
    cramped("home/tmp", "20000000").stderr_lacks("Built");
    // The archive fits, and the install that the check unpacks from it does not. The build is
    // published all the same.
    cramped("home/tmp", "90000000").stderr_has("Built").stderr_has("Free some space");
    world.run("run hello --store store").exits(0).stderr_lacks("Building");

    with_mount(&world, &["--size", "1000000", "--tmpfs"], "small", "run hello --store small")
        .exits(3)
        .stderr_has("No space left")
        .stderr_has("Free some space");
    world.run("run hello --store small").exits(0).stderr_lacks("Building");
}
