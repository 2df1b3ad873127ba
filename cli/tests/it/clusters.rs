//! Installs in a home that several nodes share, where `flock` fails or keeps nobody out.

use std::process::Command;

use jlkiln_testkit::wait_until;

use crate::harness::{Ran, STORE, World};
use crate::shell_app;

/// `strace` stands in for such a file system. With `error=`, each `flock` fails. With `retval=0`, it
/// does nothing.
fn with_flock(world: &World, outcome: &str, line: &str) -> Command {
    let inject = format!("inject=flock:{outcome}");
    let jlkiln = env!("CARGO_BIN_EXE_jlkiln");
    world.wrapped(&["strace", "-fo/dev/null", "-e", "trace=flock", "-e", &inject, jlkiln], line)
}

#[test]
fn jobs_that_install_at_once_all_start() {
    let world = shell_app::published("", "true");
    for outcome in ["error=ENOSYS", "error=ENOLCK", "retval=0"] {
        let line = format!("exec it {STORE} -- true");
        let jobs =
            ["a", "b", "c"].map(|name| world.start(name, &mut with_flock(&world, outcome, &line)));
        let said = jobs.map(|job| job.finish().exits(0).stderr).concat();
        assert_eq!(said.matches("Downloading").count(), 1, "{said}");
        Ran::of(&mut with_flock(&world, outcome, "uninstall it")).exits(0);
    }
}

#[test]
fn a_trimmed_app_that_is_running_keeps_its_files_on_any_node() {
    let world = shell_app::published("", "true");
    world.run(&format!("fetch it {STORE}")).exits(0);
    let app = world.run("path it").stdout.trim().to_owned();
    let waits = "touch up; for i in $(seq 600); do [ -e go ] && break; sleep 0.1; done";
    let start = |wrapper: &[&str]| {
        world.sh("rm -f up go");
        let mut command = Command::new(wrapper[0]);
        command.args(&wrapper[1..]).args([&app, waits]).current_dir(world.path(""));
        let running = world.start("app", &mut command);
        wait_until("the app to start", || world.path("up").exists());
        running
    };

    let running = start(&["env"]);
    world.run("uninstall it").exits(1).stderr_has("still running");
    Ran::of(&mut with_flock(&world, "error=ENOSYS", "uninstall it")).exits(1).stderr_has("End it");
    world.write("go", "");
    running.finish().exits(0);

    // Neither its lock nor its process shows from here.
    let running =
        start(&["bwrap", "--dev-bind", "/", "/", "--unshare-uts", "--hostname", "node17"]);
    let mut uninstall = with_flock(&world, "retval=0", "uninstall it");
    let mut apart = Command::new("bwrap");
    apart.args(["--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "strace"]);
    apart.args(uninstall.get_args()).current_dir(world.path(""));
    apart.envs(uninstall.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Ran::of(&mut apart).exits(1).stderr_has("still running on node17");
    world.write("go", "");
    running.finish().exits(0);
    Ran::of(&mut uninstall).exits(0);
}
