//! Interruptions and unusable folders. After each, the next run works.

use std::process::{Child, Command, Stdio};

use jlkiln_testkit::wait_until;

use crate::harness::{Ran, STORE, World};

fn start_until(world: &World, phase: &str) -> Child {
    let log = std::fs::File::create(world.path("progress")).unwrap();
    let child = world.command("home", "run hello --store store").stdout(Stdio::null()).stderr(log).spawn().unwrap();
    wait_until(phase, || world.read("progress").contains(phase));
    child
}

#[test]
fn a_run_that_is_interrupted_or_killed_leaves_nothing_behind_and_two_can_share_a_home() {
    let world = World::new();
    world.copy("examples/hello");
    world.julia("1.12.5");
    for (signal, phase, code) in [
        ("KILL", "s resolve", None),
        ("INT", "s precompile", Some(130)),
        ("KILL", "s scan", None),
        ("KILL", "s pack", None),
    ] {
        let mut child = start_until(&world, phase);
        Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
        assert_eq!(child.wait().unwrap().code(), code);
        wait_until("its children to end", || world.processes("\0").is_empty());
        assert_eq!(world.sh("find store -type f ! -name .lock"), "", "nothing is half published");
    }
    let mut first = start_until(&world, "Building");
    world.run("run hello --store store").exits(0).says("Waiting");
    assert!(first.wait().unwrap().success());
    world.run(&format!("verify {STORE}")).exits(0);
    assert_eq!(world.sh("ls home/tmp"), "", "what the killed runs left has been swept up");
}

#[test]
fn a_read_only_home_and_a_full_disk_get_clear_errors() {
    let world = World::new();
    world.copy("examples/hello");
    world.julia("1.12.5");
    world.sh("mkdir small");
    let under = |mount: &[&str], folder: &str, line: &str| {
        let plain = world.command("home", line);
        let mut command = Command::new(jlkiln_testkit::program("bwrap"));
        command
            .args(["--dev-bind", "/", "/"])
            .args(mount)
            .arg(world.path(folder))
            .arg(plain.get_program())
            .args(plain.get_args());
        Ran::of(
            command.current_dir(world.path("")).envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?)))),
        )
    };
    under(&["--ro-bind", world.path("home").to_str().unwrap()], "home", "run hello")
        .exits(3)
        .says("Set JLKILN_HOME to a writable folder");
    under(&["--size", "1000000", "--tmpfs"], "small", "run hello --store small")
        .exits(3)
        .says("No space left")
        .says("Free some space");
}
