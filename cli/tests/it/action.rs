//! The Action, run by act, and its install script.

use std::process::Command;

use jlkiln_testkit::s3::{self, BUCKET, S3Server};
use jlkiln_testkit::web::Server;
use jlkiln_testkit::{program, repository};

use crate::github::Api;
use crate::harness::{Ran, World};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Serves `binary` as a release, as `cargo xtask package` lays one out.
fn release(world: &World, binary: &str) -> Server {
    world.sh(&format!(
        "name=jlkiln-{VERSION}-$(uname -m)-unknown-linux-gnu
         mkdir -p releases/v{VERSION}/$name && cd releases/v{VERSION} && cp '{binary}' $name/jlkiln
         tar c $name | gzip -1 > $name.tar.gz && sha256sum $name.tar.gz > $name.sha256"
    ));
    Server::folder(&world.path("releases"))
}

/// act looks for the machine's outward address whenever it starts, so the test runs again with
/// loopback alone.
fn is_cut_off(test: &str) -> bool {
    const MARK: &str = "TEST_HAS_OWN_NETWORK";
    if std::env::var_os(MARK).is_none() {
        World::new().julia("1.12.5");
        let mut again = Command::new(program("bwrap"));
        again
            .args(["--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"])
            .arg(std::env::current_exe().unwrap());
        Ran::of(again.args(["--exact", test, "--nocapture"]).env(MARK, "1"))
            .exits(0)
            .stdout_has("1 passed");
    }
    std::env::var_os(MARK).is_some()
}

#[test]
fn the_workflow_that_init_wrote_takes_a_project_to_minio() {
    if !is_cut_off("action::the_workflow_that_init_wrote_takes_a_project_to_minio") {
        return;
    }
    let world = World::new();
    let minio = S3Server::minio();
    let api = Api::start(Vec::new());
    let releases = release(&world, env!("CARGO_BIN_EXE_jlkiln"));
    world.copy("examples/hello");
    world.sh("mkdir source && cp -r \"$REPOSITORY\"/action* \"$REPOSITORY\"/Cargo.toml source && rm hello/jlkiln.toml");
    world.sh(
        "cd hello && git init -q -b main && git remote add origin https://github.com/owner/repo",
    );
    world.run("init hello").exits(0);
    world.edit("hello/jlkiln.toml", "# trim", "trim");
    world.run("keygen signing.key").exits(0);
    world.sh("cp signing.pub hello/jlkiln.pub && cd hello && git add -A && git commit -qm first");
    // act sets INPUT_* for the steps of a composite action, and GitHub does not.
    world.write("strict.sh", "echo \"${!INPUT_*}\" >> \"$DROPPED\"; unset \"${!INPUT_@}\"");

    // act cannot start a script from a path with a space in it.
    let cache = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let push = || {
        let mut act = Command::new(program("act"));
        let plain = world.command("runner", "");
        act.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .envs(s3::variables(&minio.endpoint));
        act.env("HOME", cache.path())
            .env("XDG_CACHE_HOME", cache.path())
            .env("ACT_DISABLE_VERSION_CHECK", "1");
        act.env("JLKILN_RELEASES", &releases.url)
            .env("NO_PROXY", "127.0.0.1")
            .env("no_proxy", "127.0.0.1");
        act.env("BASH_ENV", world.path("strict.sh")).env("DROPPED", world.path("dropped"));
        act.args(
            "push --action-offline-mode --no-cache-server --container-daemon-socket -".split(' '),
        );
        act.args("--artifact-server-addr 127.0.0.1 --cache-server-addr 127.0.0.1".split(' '));
        for (flag, value) in [
            ("--platform", "ubuntu-24.04=-self-hosted".to_owned()),
            ("--platform", format!("{}=-self-hosted", world.os())),
            (
                "--local-repository",
                format!("jlkiln/jlkiln@v{VERSION}={}", world.path("source").display()),
            ),
            ("--var", format!("JLKILN_STORE=s3://{BUCKET}/hello")),
            ("--var", format!("JLKILN_STAGING=s3://{BUCKET}/staging")),
            ("--secret", format!("JLKILN_SIGNING_KEY={}", world.read("signing.key"))),
            ("--secret", "GITHUB_TOKEN=checks".into()),
            ("--env", format!("GITHUB_API_URL={}", api.server.url)),
        ] {
            act.args([flag, &value]);
        }
        Ran::of(act.current_dir(world.path("hello"))).exits(0)
    };
    push().stdout_has("Built hello").stdout_has("Passed hello");
    let store = format!("--store {}/{BUCKET}/hello --key signing.pub", minio.endpoint);
    world
        .run_as("user", &format!("fetch hello {store}"))
        .exits(0)
        .stderr_has("exactly this combination");
    assert_eq!(world.run_as("user", "exec hello -- act").exits(0).stdout, "Hello, act!\n");
    assert!(world.read("dropped").contains("INPUT_COMMAND"));

    assert!(
        !push().stdout_has("Fresh hello").stdout.contains("[jlkiln/build"),
        "with nothing changed, no runner is asked"
    );
    let commit = world.sh("git -C hello rev-parse HEAD");
    let verdicts: Vec<String> = api
        .accepted()
        .iter()
        .map(|(_, run)| format!("{} {}", run["head_sha"], run["conclusion"]))
        .collect();
    assert_eq!(verdicts, vec![format!("{:?} \"success\"", commit.trim()); 2]);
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
