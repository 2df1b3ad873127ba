//! A build fakes nothing, and can still be repeated to the byte, whoever does that and whatever was
//! built before.

use std::process::Command;
use std::time::SystemTime;

use jlkiln_matrix::Digest;
use jlkiln_matrix::pkg::lock::Lock;
use jlkiln_matrix::record::recipe::Conditions;
use serde_json::{Value, json};

use crate::harness::{QUICK, Ran, STORE, World, stop_with, verdict};
use crate::julias;
use crate::registry::{Registry, add_dependencies};

/// `command` as another user would run it, on a machine with another name, one core, no limit on the
/// stack, a GPU driver, more open files, and other variables.
fn elsewhere(world: &World, command: &Command) -> Command {
    world
        .sh("mkdir -p driver && echo 'int cuInit;' | cc -shared -fPIC -xc - -o driver/libcuda.so.1
              /sbin/ldconfig -X -C driver/cache -f /etc/ld.so.conf \"$PWD/driver\"");
    let mut other = Command::new("bwrap");
    other.args(["--dev-bind", "/", "/", "--unshare-user", "--uid", "1234", "--gid", "1234"]);
    other.arg("--ro-bind").arg(world.path("driver/cache")).arg("/etc/ld.so.cache");
    other.args(["--unshare-uts", "--hostname", "another-builder"]);
    let one_core = "taskset -c $(taskset -cp $$ | grep -o '[0-9]*$')";
    other.args([
        "sh",
        "-c",
        &format!("ulimit -s hard; umask 077; exec 5</dev/null 6</dev/null; exec {one_core} \"$@\""),
        "sh",
    ]);
    other.arg(command.get_program()).args(command.get_args()).current_dir(world.path(""));
    other.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    other.env("TZ", "Asia/Tokyo").env("PATH", format!("/nowhere:{}", env!("PATH")));
    julias::offer_to(&mut other);
    other
}

fn archives(report: &Value) -> Vec<&str> {
    let builds = report["builds"].as_array().unwrap();
    assert!(builds.iter().all(|build| build["reproducible"] == true), "{report:#}");
    builds.iter().map(|build| build["archive"].as_str().unwrap()).collect()
}

#[test]
fn another_machine_builds_the_same_bytes_and_the_program_is_as_random_as_ever() {
    let world = World::new();
    let mut registry = Registry::new(&world);
    let table = "mutable struct Key end\nconst TABLE = IdDict(Key() => n for n in 1:50)";
    registry.add("Lower", "1.0.0", &[], &[("src/more.jl", table)]);
    let drawn = "using Lower\nconst DRAWN = rand(UInt64) + objectid(Lower.Key())";
    registry.add("Upper", "1.0.0", &["Lower"], &[("src/more.jl", drawn)]);
    world.copy("cli/tests/fixtures/Steady");
    add_dependencies(&world, "Steady", &["Upper"]);

    // The first home has the cache of `Lower` from a project with another manifest.
    world.package("Neighbour", &format!("using Lower\n{}", stop_with("stop here")));
    add_dependencies(&world, "Neighbour", &["Lower"]);
    world.config("Neighbour", "", &format!("kind = 'app'\n{QUICK}"));
    registry.run("home", "run Neighbour --store other -v").stderr_has("Precompiled Lower");
    let first = registry.run("home", "run Steady --store store --json").exits(0).json();
    let log = world.read(&format!("store/{}", first["builds"][0]["log"].as_str().unwrap()));
    assert!(log.contains("Precompiled Upper") && !log.contains("Precompiled Lower"), "{log}");

    let check = world.read(&format!("store/{}", first["checks"][0]["log"].as_str().unwrap()));
    assert!(check.contains("the workload has run"), "with no `smoke`, a check runs the workload");
    assert_eq!(
        [0, 1, 2].map(|at| &first["builds"][at]["backend"]),
        ["chained", "chained", "native"]
    );

    // A default build is repeated from its record.
    world.sh("mkdir 'far away' && cp -r Steady 'far away/checkout' && ln -s 'far away' far");
    for name in ["image", "trimmed"] {
        let again = registry.command("far/home", &format!("reproduce {name} {STORE} --json"));
        let report = Ran::of(&mut elsewhere(&world, &again)).exits(0).json();
        assert_eq!(report["identical"], true, "{report:#}");
    }
    // With `reproducible = true`, the lock is enough.
    let only = |name: &str, options: &str| {
        world.config("far/checkout", "", &format!("kind = 'app'\n{options}\n{QUICK}"));
        world.edit("far/checkout/jlkiln.toml", "'it'", &format!("'{name}'"));
        let run = registry.command("far/home", "run far/checkout --store far/store --json");
        Ran::of(&mut elsewhere(&world, &run)).exits(0).json()
    };
    assert_eq!(archives(&only("app", "reproducible = true")), [archives(&first)[1]]);
    only("trimmed", "trim = true");

    for name in ["image", "app", "trimmed"] {
        let fetched = world.run_as("user", &format!("fetch {name} {STORE} --json")).exits(0).json();
        assert_holds_nothing_of_the_builder(&world, fetched["path"].as_str().unwrap());
    }
    let [pinned, recorded] = ["app", "trimmed"].map(|name| assert_runs_as_usual(&world, name));
    let seconds = |output: &str| value(output, "time").parse::<u64>().unwrap();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!(now - seconds(&recorded) < 7200, "{recorded}");
    let lock = Lock::parse(&world.read("Steady/jlkiln.lock")).unwrap().conditions.unwrap();
    let midnight = Conditions::on(lock.date, lock.cores, Digest::of("")).clock[0].nanoseconds;
    assert_eq!(seconds(&pinned), midnight / 1_000_000_000);
    assert!(now - seconds(&pinned) < 2 * 24 * 3600, "{pinned}");

    // The other machine's default build has drawn other numbers, in the dependency too.
    let far = "--store far/store --key far/home/keys/jlkiln.pub";
    let other = world.run_as("far/user", &format!("exec trimmed {far}")).exits(0).stdout;
    let [ours, theirs] = [&recorded, &other].map(|output| value(output, "random"));
    assert!(ours.split(' ').zip(theirs.split(' ')).all(|(one, other)| one != other), "{ours}");
}

fn value<'a>(output: &'a str, name: &str) -> &'a str {
    output.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim()
}

fn assert_holds_nothing_of_the_builder(world: &World, install: &str) {
    let search = format!(
        "tar -cf - -C '{install}' . | grep -a -c -F -e \"$PWD\" -e '{}' -e jlkiln-preload || true
         find '{install}' -name 'left-behind*'",
        world.julia(julias::version()).display()
    );
    assert_eq!(world.sh(&search), "0\n", "{install}");
}

/// Returns what the app printed.
fn assert_runs_as_usual(world: &World, name: &str) -> String {
    let [one, other] =
        [(); 2].map(|()| world.run_as("user", &format!("exec {name}")).exits(0).stdout);
    let cores = world.sh("getconf _NPROCESSORS_ONLN");
    assert_eq!(value(&one, "processor"), format!("generic {}", cores.trim()));
    assert_eq!(value(&one, "driver"), "false");
    assert_ne!(value(&one, "now.random"), value(&other, "now.random"));
    assert_ne!(value(&one, "now.objectid"), value(&other, "now.objectid"));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!(now.abs_diff(value(&other, "now.time").parse().unwrap()) < 60, "{other}");
    one
}

#[test]
fn reproduce_names_the_file_and_the_package_that_differ() {
    let world = World::new();
    let outside = json!(world.path("outside"));
    world.locked_package(&format!(
        "const READ = read({outside}, String)\njulia_main()::Cint = sizeof(READ) - 1"
    ));
    world.config("P", "", &format!("kind = 'app'\ntrim = true\n{QUICK}"));
    world.write("outside", "1");
    world.run("run P --store store").exits(0);
    // This cache is made in a workspace that has been used, and the next in a new one.
    world.edit("P/src/P.jl", "module P", "module P # edited");
    world.run("run P --store store").exits(0);
    let report = world.run_as("first", &format!("reproduce it {STORE} --json")).exits(0).json();
    assert_eq!(report["identical"], true);
    world.write("outside", "2");
    let report = world.run_as("auditor", &format!("reproduce it {STORE} --json")).exits(1).json();
    assert_eq!((&report["check"], &report["identical"]), (&json!("pass"), &json!(false)));
    assert_eq!(report["differences"][0], "lib/julia/sys.so");
    let found = &report["findings"][0];
    assert_eq!([&found["cause"], &found["package"]], ["builds-disagree", "P"]);
    assert!(found["message"].as_str().unwrap().contains("lib/julia/sys.so"), "{found}");
}

#[test]
fn a_package_that_waits_for_the_clock_fails_only_where_the_lock_dictates_the_time() {
    let world = World::new();
    // The count bounds the loop whatever the clock does.
    let wait = "let start = time_ns()
        for _ in 1:6000
            time_ns() > start + 10^8 && break
            Libc.systemsleep(0.01)
        end
    end
    ";
    world.locked_package(&format!("{wait}{}", stop_with("the wait ended")));
    for (options, expected) in
        [("", "fail package-precompile-failure"), ("reproducible = true", "fail frozen-clock")]
    {
        world.config("P", "", &format!("kind = 'app'\n{QUICK}\n{options}"));
        let report = world.run("run P --store store --json").exits(1).json();
        assert_eq!(verdict(&report["builds"]), expected);
    }
}

#[test]
fn a_package_that_cannot_be_recorded_is_precompiled_ordinarily_and_named() {
    let world = World::new();
    let mut registry = Registry::new(&world);
    let thread = "body(::Ptr{Cvoid}) = C_NULL
        const ID = Ref{Culong}(0)
        @ccall pthread_create(ID::Ptr{Culong}, C_NULL::Ptr{Cvoid},
            @cfunction(body, Ptr{Cvoid}, (Ptr{Cvoid},))::Ptr{Cvoid}, C_NULL::Ptr{Cvoid})::Cint
        @ccall gc_safe=true pthread_join(ID[]::Culong, C_NULL::Ptr{Cvoid})::Cint";
    registry.add("Plain", "1.0.0", &[], &[]);
    registry.add("Threaded", "1.0.0", &["Plain"], &[("src/more.jl", thread)]);
    world.package("P", "using Threaded\njulia_main()::Cint = 0");
    add_dependencies(&world, "P", &["Threaded"]);
    world.config("P", "", &format!("kind = 'app'\ntrim = true\n{QUICK}"));
    let report = registry.run("home", "run P --store store --json").exits(0).json();
    let build = &report["builds"][0];
    let reason = build["irreproducible_reason"].as_str().unwrap();
    assert!(reason.starts_with("Threaded had to be") && reason.contains("thread"), "{reason}");
    let log = world.read(&format!("store/{}", build["log"].as_str().unwrap()));
    assert_eq!(log.matches("Precompiled Plain").count(), 1, "the build is not started again");

    world.write("P/jlkiln.toml", world.read("P/jlkiln.toml") + "second_opinion = true");
    let report = registry.run("home", "run P --store store --json").exits(1).json();
    assert_eq!(verdict(&report["builds"]), "fail not-reproducible");
}

#[test]
fn where_it_cannot_be_done_an_explicit_true_fails_with_the_reason() {
    let world = World::new();
    world.package("P", "");
    for (matrix, isolation, reason) in
        [("", "environment", "no sandbox"), ("julia = '1.10.4'", "bubblewrap", "not those of 1.10")]
    {
        world.config("P", matrix, "kind = 'sysimage'\nreproducible = true");
        let mut command = world.command("home", "run P --store store --json");
        let report = Ran::of(command.env("JLKILN_ISOLATION", isolation)).exits(1).json();
        assert_eq!(verdict(&report["builds"]), "fail not-reproducible");
        let message = report["builds"][0]["findings"][0]["message"].as_str().unwrap();
        assert!(message.contains(reason), "{message}");
    }
}
