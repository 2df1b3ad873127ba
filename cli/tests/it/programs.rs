//! An app behaves as its code does on stock Julia.

use std::net::TcpStream;
use std::process::Command;

use jlkiln_testkit::{Daemon, free_port, wait_until};
use serde_json::Value;

use crate::harness::{QUICK, Ran, STORE, World, stock_julia, verdict};
use crate::julias;

const LEAN: &str = "trim = true\nexecutables = { own = 'Cli.second' }";

fn project(name: &str, options: &str) -> World {
    let world = World::new();
    world.copy(&format!("cli/tests/fixtures/{name}"));
    world.copy("cli/tests/fixtures/Late");
    configure(&world, name, options);
    world
}

fn configure(world: &World, name: &str, options: &str) {
    world.config(name, "", &format!("kind = 'app'\n{QUICK}\n{options}"));
    let artifact = format!("'{}'", name.to_lowercase());
    world.edit(&format!("{name}/jlkiln.toml"), "'it'", &artifact);
}

/// Serves the world's files over HTTPS, under `cert.pem`. Returns the address of `page`.
fn serve(world: &World) -> (Daemon, String) {
    world.write("page", "served");
    world.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 \
        -keyout key.pem -out cert.pem -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1");
    let address = format!("127.0.0.1:{}", free_port());
    let mut server = Command::new("openssl");
    server.args(["s_server", "-WWW", "-key", "key.pem", "-cert", "cert.pem", "-accept", &address]);
    let server = Daemon::start(server.current_dir(world.path("")));
    wait_until("the server", || TcpStream::connect(&address).is_ok());
    (server, format!("https://{address}/page"))
}

#[test]
fn everyday_features_give_what_they_give_on_stock_julia() {
    let world = project("Everyday", "executables = { words = 'count_words' }\njulia_flags = '-O0'");
    world.run("run Everyday --store store").exits(0);
    world.sh("rm -r Everyday Late home/cache-v1 && echo typed > input");
    let user = |line: &str| {
        let mut command = world.command("bare", line);
        command.env("JLKILN_JULIA_SOURCE", "installed").env("PATH", "/usr/bin:/bin");
        command.env("HOME", world.path("elsewhere")).env_remove("JULIA_DEPOT_PATH");
        // These are for the user's own work with Julia.
        command.env("JULIA_LOAD_PATH", "/nowhere").env("JULIA_PROJECT", "/nowhere");
        command
    };
    let fetched = Ran::of(&mut user(&format!("fetch everyday {STORE} --json"))).exits(0).json();
    let install = fetched["path"].as_str().unwrap();
    world.sh(&format!("mkdir stock && cp -r '{install}/project' '{install}/dev' stock"));
    let files = || world.sh(&format!("find '{install}' -printf '%p %s %T@\\n' | sort | sha256sum"));
    let before = files();

    let (_server, url) = serve(&world);
    let run = |command: &mut Command| {
        command.args([&url, "two words"]).env("JULIA_SSL_CA_ROOTS_PATH", world.path("cert.pem"));
        command.stdin(std::fs::File::open(world.path("input")).unwrap());
        Ran::of(command.env("no_proxy", "127.0.0.1").current_dir(world.path(""))).exits(5)
    };
    let mut stock = stock_julia(&world.julia(julias::version()), &world.path("depot"));
    stock.args(["--threads=3", "--project=stock/project", "-O0", "-e", "using Everyday: main"]);
    let stock = run(stock.arg("--"))
        .stdout_has("signal: InterruptException()\n")
        .stdout_has("dependencies: [\"Everyday\", \"Late\"]\nuntrusted https: 60\nhttps: served\n");
    assert_eq!(run(&mut user("exec everyday --")).stdout, stock.stdout);
    assert_eq!(files(), before, "nothing is written in the install");

    let mut mood = user("exec everyday --bin everyday-mood");
    assert_eq!(Ran::of(&mut mood).exits(0).stdout, "wild\n", "a preference is kept");
    let launchers = fetched["launcher"].as_str().unwrap().trim_end_matches("everyday");
    let words = format!("HOME=$PWD/elsewhere '{launchers}words' a --b || echo $?");
    assert_eq!(world.sh(&words), "2 words on 1\n3\n");
    Ran::of(&mut user("exec everyday --bin word")).exits(2).stderr_has("`words`");
    Ran::of(&mut user("uninstall everyday")).exits(0);
    assert_eq!(world.sh(&format!("ls '{launchers}'")), "");
}

#[test]
fn a_trimmed_app_loads_from_source_runs_its_hooks_and_explains_its_failures() {
    let world = project("Lean", LEAN);
    world.sh("echo 'int own(void) { return 77; }' | cc -shared -fPIC -xc - -o Lean/lib/libown.so");
    world.run("run Lean --store store").exits(0).stdout_has("`other` has no check");
    world.run_as("user", &format!("fetch lean {STORE}")).exits(0);
    world.sh("test -f user/installs/lean/*/dev/Late/src/Late.jl");
    for (how, code) in [("return", 0), ("exit", 6), ("throw", 1), ("library", 77)] {
        let ran = world.run_as("user", &format!("exec lean -- {how}")).exits(code);
        assert_eq!(
            ran.stdout,
            format!("random\nlast hook, with {code}\nfirst hook, after {how}\n")
        );
        assert_eq!(world.sh("find . -maxdepth 1 -name 'temporary*'"), "");
        ran.stderr_has("a hook fails");
    }
    world.run_as("user", "exec lean --bin other").exits(4).stdout_has("the other");

    let check = |argument: &str| -> Value {
        configure(&world, "Lean", &format!("{LEAN}\nargs = ['{argument}']"));
        world.run("run Lean --store store --json").exits(1).json()["checks"].take()
    };
    for (checks, expected, words) in [
        ("other = {}", "fail smoke-test-failed", "In `other`: It exited with code 4"),
        ("others = {}", "fail no-entry-point", "`other`"),
        ("own = { args = ['return'], expect = 'last hook' }", "pass", "`other` has no check"),
        ("own = { expect = 'no hook' }", "fail unexpected-output", "In `own`"),
    ] {
        configure(&world, "Lean", &format!("{LEAN}\nchecks = {{ {checks} }}"));
        let ran = world.run("run Lean --store store --json").stdout_has(words);
        assert_eq!(verdict(&ran.json()["checks"]), expected);
    }
    // A check gets the files that any of its arguments name.
    configure(&world, "Lean", &format!("{LEAN}\nargs = ['unshipped']"));
    world.run("run Lean --store store").exits(1).stdout_has("In `own`").stdout_has("libabsent");

    assert_eq!(verdict(&check("scratch")), "fail baked-build-path");
    let mut failures = vec![("pointer", "fail runtime-crash", "Build it without `trim`")];
    if julias::version().starts_with("1.12.") {
        failures.push(("threads", "fail trim-runtime-error", "cannot trim `Threads.@threads`"));
    }
    for (argument, expected, advice) in failures {
        let checks = check(argument);
        assert_eq!(verdict(&checks), expected);
        assert!(
            checks[0]["findings"][0]["advice"].as_str().unwrap().contains(advice),
            "{checks:#}"
        );
    }
}

#[test]
fn options_that_cannot_work_are_refused_at_once() {
    let world = World::new();
    world.package("P", "");
    for (options, words) in [
        ("kind = 'library'\nexecutables = { a = 'A' }", "only an app has executables"),
        ("kind = 'app'\nexecutables = { '../a' = 'A' }", "`../a` is not"),
        ("kind = 'app'\njulia_flags = '-e \"1\"'", "cannot be a flag"),
        ("kind = 'sysimage'\njulia_flags = '-t2'", "Remove `julia_flags`"),
        ("kind = 'app'\njulia_flags = '--code-coverage'", "Remove that flag"),
        ("kind = 'app'\nchecks.it = { args = [1] }", "own `args`"),
        ("kind = 'library'\nchecks.a = {}", "only an app has further"),
        ("kind = 'library'\nsmoke = 'a.jl'", "`args` and `expect`"),
    ] {
        world.config("P", "", options);
        world.run("plan P").exits(2).stderr_has(words);
    }
    world.config("P", "os = 'windows-2022'", "kind = 'library'");
    world.run("plan P").stdout_has("only for x86-64 Linux");
}
