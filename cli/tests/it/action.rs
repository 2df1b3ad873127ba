//! The Action's inputs and scripts.

use std::process::Command;

use jlkiln_testkit::repository;
use jlkiln_testkit::web::Server;

use crate::harness::{Ran, World};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Serves `binary` as a release, as `cargo xtask package` lays one out.
pub fn release(world: &World, binary: &str) -> Server {
    world.sh(&format!(
        "name=jlkiln-{VERSION}-$(uname -m)-unknown-linux-gnu
         mkdir -p releases/v{VERSION}/$name && cd releases/v{VERSION} && cp '{binary}' $name/jlkiln
         tar c $name | gzip -1 > $name.tar.gz && sha256sum $name.tar.gz > $name.sha256"
    ));
    Server::folder(&world.path("releases"))
}

/// actionlint does not look inside a composite action.
#[test]
fn inputs_reach_the_scripts_through_env_alone_on_both_systems() {
    let action = std::fs::read_to_string(repository().join("action.yml")).unwrap();
    let steps: Vec<&str> = action.split("\n    - id: ").skip(1).collect();
    assert_eq!(steps.len(), 5);
    for step in steps {
        let head = step.split("\n      env:\n").next().unwrap();
        assert!(head.contains("shell: ") && !head.contains("${{"), "{head}");
    }
    let inputs = action.split_once("\ninputs:").unwrap().1.split_once("\noutputs:").unwrap().0;
    for name in inputs.lines().filter_map(|line| line.strip_prefix("  ")?.strip_suffix(':')) {
        assert_eq!(action.matches(&format!(": ${{{{ inputs.{name} }}}}")).count(), 2, "{name}");
    }
    assert_eq!(
        World::new().sh("cd \"$REPOSITORY\" && grep -rl INPUT_ action action.yml cli/src || true"),
        ""
    );
}

#[test]
fn an_input_is_one_value_whatever_it_holds() {
    let world = World::new();
    let action = |inputs: &[(&str, &str)]| {
        let mut command = world.command("home", "action");
        Ran::of(
            command
                .envs(inputs.iter().map(|(name, value)| (format!("JLKILN_ACTION_{name}"), value))),
        )
    };
    let odd = "--force $(touch ran) \"x";
    action(&[("COMMAND", "stage"), ("STAGING", odd), ("DIRECTORY", odd)])
        .exits(2)
        .stderr_has(&format!("{odd} has no Project.toml"));
    action(&[("COMMAND", "stgae")]).exits(2).stderr_has("Did you mean `stage`");
    action(&[("COMMAND", "run"), ("STORE", "")]).exits(2).stderr_has("needs the input `store`");
    action(&[("COMMAND", "run"), ("STORE", "s"), ("LOCKED", "yes")])
        .exits(2)
        .stderr_has("true or false");
    action(&[("COMMAND", "job"), ("STAGING", "s"), ("ORDER", "1"), ("TASKS", "1")])
        .exits(2)
        .stderr_has("64 hexadecimal digits");
}

#[test]
fn a_release_is_installed_only_with_its_checksum() {
    let world = World::new();
    let releases = release(&world, "/bin/true");
    let install = |name: &str, value: &str| {
        world.write("outputs", "");
        let mut command = Command::new("bash");
        command
            .arg(repository().join("action/install.sh"))
            .current_dir(world.path(""))
            .env("RUNNER_TEMP", world.path(""));
        command
            .env("GITHUB_OUTPUT", "outputs")
            .env("GITHUB_PATH", "paths")
            .env("no_proxy", "127.0.0.1");
        let ran = Ran::of(
            command
                .env("JLKILN_RELEASES", &releases.url)
                .env(format!("JLKILN_ACTION_{name}"), value),
        );
        let installed = world
            .read("outputs")
            .trim()
            .strip_prefix("program=")
            .map(|path| Command::new(path).status().unwrap());
        assert_eq!(installed.is_some_and(|status| status.success()), ran.code == 0);
        ran
    };
    install("VERSION", "").exits(0);
    install("BINARY", "/bin/true").exits(0);
    install("SHA256", &world.sh("cat releases/*/*.sha256").to_uppercase()).exits(0);
    install("SHA256", &"0".repeat(64)).exits(1).stderr_has("expected checksum");
    install("BINARY", "nowhere/jlkiln").exits(1).stderr_has("names no program");
    install("VERSION", "9.9.9").exits(1).stderr_has("cannot be downloaded");
    install("VERSION", "../../other").exits(1).stderr_has("must be a release");
    world.sh("echo more | tee -a releases/*/*.tar.gz");
    install("VERSION", VERSION).exits(1).stderr_has("expected checksum");
}

/// The doubles stand for a runner of GitHub's: bubblewrap is missing, and then AppArmor stops it.
#[test]
fn the_sandbox_is_set_up_on_githubs_runners_and_missed_aloud_on_others() {
    let world = World::new();
    for (name, script) in [
        ("id", "echo 1001"),
        ("sudo", "shift; exec \"$@\""),
        (
            "apt-get",
            "[ \"$1\" = update ] && : > updated || { [ -e updated ] && /bin/cp bin/later bin/bwrap; }",
        ),
        ("later", "[ -e allowed ]"),
        ("sysctl", "echo \"$2\" > allowed"),
    ] {
        world.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
    }
    world.sh("chmod +x bin/*");
    let set_up = |runner: &str| {
        world.sh(&format!(
            "RUNNER_ENVIRONMENT={runner} PATH=\"$PWD/bin\" /bin/bash \"$REPOSITORY/action/sandbox.sh\""
        ))
    };
    assert!(set_up("self-hosted").starts_with("::warning::bubblewrap does not work"));
    assert!(!world.path("updated").exists());
    assert_eq!(set_up("github-hosted"), "");
    assert_eq!(world.read("allowed"), "kernel.apparmor_restrict_unprivileged_userns=0\n");
}

#[test]
fn the_install_scripts_name_this_release() {
    for script in ["action/get.sh", "action/get.ps1"] {
        assert!(std::fs::read_to_string(repository().join(script)).unwrap().contains(VERSION));
    }
}
