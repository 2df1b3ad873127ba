//! Shared libraries, from their sources to the C and Python programs of a user who has no Julia.

use std::process::Command;

use jlkiln_testkit::program;

use crate::harness::{QUICK, Ran, STORE, World, verdict};
use crate::julias;

fn user(world: &World, line: &str) -> Ran {
    let mut command = world.command("bare", line);
    Ran::of(command.env("JLKILN_JULIA_SOURCE", "installed").env("PATH", "/nonexistent"))
}

/// Builds `Shapes`, and has C and Python call a moved copy of its install.
fn build_and_call(julia: &str, options: &str) -> World {
    let world = World::new();
    world.copy("cli/tests/fixtures/Shapes");
    let check = "args = ['scale', 0.5, -3, 'mm', 10]\nexpect = '7'\njulia_flags = '--threads=2'";
    let artifact = format!("kind = 'library'\n{QUICK}\n{check}\n{options}");
    world.config("Shapes", &format!("julia = '{julia}'"), &artifact);
    let report = world.run("run Shapes --store store --json").exits(0).json();
    assert_eq!(verdict(&report["checks"]), "pass");
    world.sh("mv Shapes/test . && rm -r Shapes home/cache-v1");

    let fetched = user(&world, &format!("fetch it {STORE} --json")).exits(0).json();
    assert!(fetched["launcher"].is_null());
    user(&world, "path it").exits(0).stdout_has("/lib/libit.so\n");
    world.sh(&format!("cp -a '{}' moved", fetched["path"].as_str().unwrap()));
    // pkg-config cannot print a path with a space, so the one that it is given is relative.
    let version = world.sh("export PKG_CONFIG_PATH=moved/lib/pkgconfig
        cc -Wall -Wextra -Werror '-DHEADER=<it.h>' test/use.c -o use -pthread \
            $(pkg-config --cflags --libs it)
        pkg-config --modversion it");
    assert_eq!(version, "2.1.0\n");

    let without_julia = |words: &[&str], threads: &str| {
        let mut command = Command::new(program("bwrap"));
        command.args(["--dev-bind", "/", "/", "--tmpfs"]).arg(world.julia(julia));
        command.arg("--tmpfs").arg(world.path("bare")).args(words).current_dir(world.path(""));
        command.env_clear().env("HOME", world.path("nobody")).env("JULIA_NUM_THREADS", threads);
        Ran::of(&mut command).exits(0).stdout
    };
    assert_eq!(
        without_julia(&["./use"], ""),
        "-11.75 1 3 -1, started 1 with 2 threads, signal 2, blocking 1\nJulia is done\n"
    );
    assert_eq!(
        without_julia(&["/usr/bin/python3", "test/use.py", "moved/lib/libit.so"], "3"),
        "1001000 [5005000000, 10010000000] 3\nJulia is done\n"
    );
    world
}

#[test]
fn a_chained_library_is_called_from_c_and_python() {
    let world = build_and_call(julias::or_oldest(), "");
    user(&world, "exec it").exits(0).stdout_has("  middle\n  scale\n");
    for (call, words) in [
        ("scales", "has no function scales"),
        ("scale 1", "number of arguments"),
        ("churn 1.5", "argument's type: 1.5"),
        ("middle 1 2", "only a few numbers and strings"),
    ] {
        user(&world, &format!("exec it -- {call}")).exits(1).stderr_has(words);
    }
}

#[test]
fn a_trimmed_library_is_called_too_and_is_published_without_its_sources() {
    let world = build_and_call(julias::version(), "trim = true\nsources = false");
    let two = "/usr/bin/python3 test/use.py bare/current/it/image/lib/libit.so moved/lib/libit.so";
    assert!(world.sh(&format!("! {two} 2>&1")).contains("can hold only one Julia"));
    let sources = "for archive in $(find store -name '*.tar.gz'); do tar tzf $archive; done";
    assert!(!world.sh(sources).contains(".jl\n"));
    world.run("gc --store store").exits(0);
    world.run(&format!("verify {STORE}")).exits(0);
    world.run(&format!("reproduce it {STORE}")).exits(1).stderr_has("without its sources");
}

#[test]
fn a_function_that_c_cannot_call_is_named() {
    let world = World::new();
    let code =
        "Base.@ccallable fill!(n::Cint)::Cint = n\nBase.@ccallable text(s::String)::Cint = 0";
    world.locked_package(code);
    world.config("P", "", &format!("kind = 'library'\ntrim = true\n{QUICK}"));
    let ran = world.run("run P --store store --json").exits(1);
    assert_eq!(verdict(&ran.json()["builds"]), "fail no-entry-point");
    ran.stdout_has("`fill!` cannot be").stdout_has("C has no type like `String`");
}
