//! One chained app, checked again and again with other arguments.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use jlkiln_testkit::{s3, wait_until};
use serde_json::Value;

use crate::harness::{QUICKEST, Ran, STORE, World, verdict};
use crate::{julias, shell_app};

const CANARIES: [(&str, &str); 4] = [
    ("AWS_SECRET_ACCESS_KEY", "canary-aws-secret-0123"),
    ("AWS_SESSION_TOKEN", "canary-aws-session-0123"),
    ("GITHUB_TOKEN", "canary-github-0123456"),
    ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "canary-oidc-01234567"),
];

fn check(world: &World, isolation: &str, options: &str) -> Value {
    let app = "kind = 'app'\nexpect = 'done'\njulia_flags = '-O0'";
    world.config("Wild", "", &format!("{app}\n{QUICKEST}\n{options}"));
    let mut command = world.command("home", "run Wild --store store --json --recheck");
    let ran = Ran::of(
        command
            .envs(CANARIES)
            .env("JLKILN_SIGNING_KEY", world.read("home/keys/jlkiln.key"))
            .env("JLKILN_ISOLATION", isolation),
    );
    let checks = ran.json()["checks"].clone();
    ran.exits(i32::from(checks[0]["status"] != "pass"));
    checks
}

#[test]
fn each_way_to_misbehave_gets_its_verdict() {
    let world = World::new();
    world.copy("cli/tests/fixtures/Wild");
    world.key();
    let evidence = |checks: &Value| {
        checks[0]["findings"][0]["evidence"].as_str().unwrap_or_default().to_owned()
    };
    for (options, expected, shown) in [
        ("args = ['workers']", "pass", ""),
        ("args = ['spawn-in-init']", "pass", ""),
        ("args = ['respawn']", "fail self-respawning-init", "Wild.respawn("),
        ("args = ['hang']\nidle_timeout = 3", "fail runtime-hang", "signal 3"),
        ("args = ['busy']\ntimeout = 5\nidle_timeout = 3", "inconclusive time-limit", "signal 3"),
        ("args = ['hog']\nmemory_mb = 800", "inconclusive out-of-memory", "MB  julia"),
        ("args = ['fail-in-init']", "fail init-failure", "no luck"),
        ("args = ['crash-in-init']", "fail runtime-crash", "__init__"),
        ("args = ['baked']", "fail baked-build-path", "made-in-build.txt"),
        ("args = ['library']", "fail bundle-file-missing", "libnowhere.so.1"),
        ("args = ['host-library']", "fail host-library", ""),
    ] {
        let checks = check(&world, "bubblewrap", options);
        assert_eq!(verdict(&checks), expected, "{checks:#}");
        assert!(evidence(&checks).contains(shown), "{checks:#}");
    }
    let checks = check(&world, "unshare", "args = ['baked']");
    assert_eq!(verdict(&checks), "fail baked-build-path", "{checks:#}");
    nothing_of_the_builder_is_in_reach(&world);
    exec_is_transparent(&world);
}

#[test]
fn what_a_program_leaves_behind_is_seen_under_each_isolation() {
    let world = shell_app::published("", "true");
    let run = |isolation: &str| {
        let mut command = world.command("home", "run P --store store --json");
        let checks =
            Ran::of(command.env("JLKILN_ISOLATION", isolation)).exits(1).json()["checks"].take();
        let record =
            world.read(&format!("store/records/{}.json", checks[0]["record"].as_str().unwrap()));
        assert!(record.contains(&format!("\"isolation\": \"{isolation}\"")));
        assert_eq!(world.processes("sleep 62.25"), [""; 0]);
        verdict(&checks)
    };
    for isolation in ["bubblewrap", "unshare", "environment"] {
        for (script, expected) in [
            ("setsid -f sleep 62.25 >/dev/null 2>&1", "fail detached-process"),
            (
                "echo > \"$(dirname \"$(readlink /proc/$PPID/exe)\")/cache.txt\"",
                "fail read-only-depot",
            ),
        ] {
            shell_app::write_project(&world, "", script);
            assert_eq!(run(isolation), expected, "{isolation}");
        }
    }
    // Julia leaves its stdout in a mode where a write may fail, so the script opens it anew.
    let flood = "yes $(seq -s x 200) | head -c 100000000 > /proc/self/fd/1";
    shell_app::write_project(&world, "", flood);
    assert_eq!(run("bubblewrap"), "fail output-flood");
    shell_app::write_project(&world, "", "echo this");
    world.write("P/jlkiln.toml", world.read("P/jlkiln.toml") + "expect = 'that'");
    assert_eq!(run("bubblewrap"), "fail unexpected-output");
}

fn nothing_of_the_builder_is_in_reach(world: &World) {
    let places = ["Wild", "store", "home/keys", "home/cache-v1/work"]
        .map(|name| world.path(name))
        .into_iter()
        .chain([world.julia(julias::version())]);
    let arguments: Vec<String> =
        ["look".into()].into_iter().chain(places.map(|path| path.display().to_string())).collect();
    let checks = check(world, "bubblewrap", &format!("args = {arguments:?}"));
    let log = world.read(&format!("store/{}", checks[0]["log"].as_str().unwrap()));
    assert!(
        log.contains("visible: 0, interfaces: 1")
            && !log.contains("TOKEN")
            && !log.contains("AWS")
            && !log.contains("JLKILN"),
        "{log}"
    );
    let key = world.read("home/keys/jlkiln.key").lines().nth(1).unwrap().to_owned();
    let search = format!(
        "for f in $(find store -type f); do zcat -f $f; done | grep -a -c -F -e canary- -e '{key}' || true"
    );
    assert_eq!(world.sh(&search), "0\n");
}

fn exec_is_transparent(world: &World) {
    // No Julia can be had or found by this user.
    let user = |line: &str| {
        let mut command = world.command("bare", line);
        command
            .env("JLKILN_JULIA_SOURCE", "installed")
            .env("PATH", "/nonexistent")
            .envs(s3::variables("http://127.0.0.1:1"));
        command
    };
    world.sh("rm -r Wild home/cache-v1 && echo input > input");
    Ran::of(&mut user(&format!("fetch it {STORE}"))).exits(0);
    let ran = Ran::of(
        user("exec it -- echo 7 --help -- -e")
            .arg("two words")
            .stdin(std::fs::File::open(world.path("input")).unwrap()),
    )
    .exits(7);
    assert_eq!(
        (&ran.stdout[..], &ran.stderr[..]),
        ("[\"--help\", \"--\", \"-e\", \"two words\"]input\n", "to stderr\n")
    );
    let mut child = user("exec it -- hang").stderr(Stdio::null()).spawn().unwrap();
    wait_until("the app", || {
        std::fs::read_to_string(format!("/proc/{}/comm", child.id())).unwrap() == "julia\n"
    });
    // Julia has no handler for this signal, and no `nohup` above the test ignores it.
    Command::new("sh").args(["-c", &format!("kill -ALRM {}", child.id())]).status().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(14));
}

#[test]
fn without_a_gpu_a_cuda_cell_is_built_and_stays_untested() {
    let world = World::new();
    let preference =
        "Base.get_preferences(Base.UUID(\"76a88914-d11a-5bdc-97e0-2f5a05c973a2\"))[\"version\"]";
    world.package(
        "Pinned",
        &format!("const SEEN = {preference}::String\njulia_main()::Cint = (println(Core.stdout, SEEN); 0)"),
    );
    world.config(
        "Pinned",
        &format!("os = ['{}', 'windows-2022']\ncuda = '12.9'\ndriver = [470, 580]", world.os()),
        &format!("kind = 'app'\ntrim = true\n{QUICKEST}"),
    );
    let run = |line: &str| Ran::of(world.command("home", line).env("CUDA_VISIBLE_DEVICES", ""));
    let report = run("run Pinned --store store --json").exits(0).json();
    let statuses = |list: &str| {
        report[list]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["status"].as_str().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [statuses("builds"), statuses("checks"), statuses("skipped")],
        [["pass", "untested"], ["untested"; 2], ["unsupported"; 2]]
    );
    run("run Pinned --store store --require-all").exits(1).stdout_has("no NVIDIA GPU");
    run(&format!("fetch it {STORE}")).exits(1).stderr_has("untested");
    world.unpack_image("out");
    assert_eq!(world.sh("out/bin/it"), "12.9\n");
    let mut julia =
        crate::harness::stock_julia(&world.julia(julias::version()), &world.path("depot"));
    Ran::of(julia.env("JULIA_PROJECT", world.path("out/project")).args(["-E", preference]))
        .exits(0)
        .stdout_has("\"12.9\"");
}

#[test]
fn without_relocation_a_library_that_a_ccall_names_by_a_constant_path_is_lost() {
    let world = World::new();
    let code = "const LIBRARY = joinpath(@__DIR__, \"libown.so\")\n\
                julia_main()::Cint = ccall((:own, LIBRARY), Cint, ())";
    world.package("Own", code);
    world.sh("echo 'int own(void) { return 0; }' | cc -shared -fPIC -xc - -o Own/src/libown.so");
    world.config("Own", "", &format!("kind = 'app'\ntrim = true\nrelocate = false\n{QUICKEST}"));
    let checks = &world.run("run Own --store store --json").exits(1).json()["checks"];
    assert_eq!(verdict(checks), "fail baked-build-path", "{checks:#}");
}
