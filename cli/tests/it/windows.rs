//! jlkiln.exe under Wine, around a stand-in for Julia. This covers jlkiln's side of Windows, and
//! none of Julia's.

use std::path::Path;
use std::process::Command;

use jlkiln_testkit::web::Server;
use jlkiln_testkit::{wait_until, wine};
use serde_json::json;

use crate::harness::{Ran, STORE, World, verdict};

/// Serves the stand-in as the official Julia 1.12.5 for Windows. Its one library holds the text
/// `runtime`.
pub fn official_site(world: &World) -> Server {
    world.sh(&format!(
        "mkdir -p site/bin julia-1.12.5 && cd julia-1.12.5 && mkdir -p bin lib/julia include/julia
         {} -o bin/julia.exe \"$REPOSITORY/cli/tests/fixtures/julia_stand_in.c\"
         printf runtime > bin/libjulia-internal.dll && touch lib/julia/sys.dll
         echo '#define JULIA_VERSION_STRING \"1.12.5\"' > include/julia/julia_version.h
         cd .. && tar czf site/win.tar.gz julia-1.12.5",
        wine::C_COMPILER
    ));
    let server = Server::folder(&world.path("site"));
    let blob = jlkiln_dist::files::hash_file(&world.path("site/win.tar.gz")).unwrap();
    let url = format!("{}/win.tar.gz", server.url);
    let file = json!({ "url": url, "triplet": "x86_64-w64-mingw32", "extension": "tar.gz", "size": blob.size, "sha256": blob.sha256 });
    world.write(
        "site/bin/versions.json",
        json!({ "1.12.5": { "files": [file] }, "1.12.9": { "files": [file] } }).to_string(),
    );
    server
}

/// The package `P`, with an empty PackageCompiler for the resolver to find.
pub fn project(world: &World) {
    world.package("P", "");
    world.write(
        "P/Project.toml",
        world.read("P/Project.toml") + "[sources]\nPackageCompiler.path = '../PackageCompiler'\n",
    );
    world.write(
        "PackageCompiler/Project.toml",
        "name = 'PackageCompiler'\nuuid = '9b87118b-4619-50d2-8e1e-99f35a4d4d9d'\nversion = '2.4.0'",
    );
    world.write("PackageCompiler/src/PackageCompiler.jl", "");
}

#[test]
fn an_app_is_built_checked_and_replaced_while_it_runs() {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .with_file_name(wine::TARGET)
        .join("debug/jlkiln.exe");
    assert!(program.exists(), "jlkiln.exe is not built. `cargo xtask test windows` builds it.");
    let world = World::new();
    let site = official_site(&world);
    let under_wine = |home: &str, line: &str| {
        let mut command = world.wrapped(&["wine", program.to_str().unwrap()], line);
        command
            .envs(wine::variables())
            .env("JLKILN_HOME", wine::path(&world.path(&format!("windows {home}"))));
        command
            .env("JLKILN_JULIA_SOURCE", "official")
            .env("JULIAUP_SERVER", &site.url)
            .env("NO_PROXY", "127.0.0.1");
        command
    };
    world.key();
    let run = || {
        Ran::of(&mut under_wine(
            "builder",
            "run P --store store --signing-key home/keys/jlkiln.key --json",
        ))
    };
    let user = |line: &str| Ran::of(&mut under_wine("user", line));
    project(&world);
    world.write("P/data/words.txt", "one");
    world.config("P", "", "kind = 'app'\nargs = ['check']\nexpect = '[check]'");
    run().exits(0).stderr_has("Installing Julia 1.12.5 from official");
    let files =
        world.sh("for file in store/archives/* store/layers/*; do tar tzf $file || true; done");
    let expected = [
        "bin/it.cmd",
        "bin/julia.exe",
        "bin/libjulia-internal.dll",
        "lib/julia/sys.dll",
        "dev/P/data/words.txt",
    ];
    assert!(
        expected.iter().all(|file| files.lines().any(|line| line == *file))
            && !files.contains('\\'),
        "{files}"
    );

    assert_eq!(
        user(&format!("exec it {STORE} -- exit a&b \"%TEMP%")).exits(7).stdout,
        "[exit][a&b][\"%TEMP%]"
    );
    let launcher =
        wine::path(Path::new(world.sh("realpath 'windows user'/installs/it/*/bin/it.cmd").trim()));
    Ran::of(
        Command::new("wine").args(["cmd", "/c", &launcher, "by", "hand"]).envs(wine::variables()),
    )
    .exits(0)
    .stdout_has("[by][hand]");

    let running = world.start("running", &mut under_wine("user", "exec it -- hold"));
    wait_until("the app to start", || world.read("running.out") == "[hold]");
    let replace = |words: &str| {
        world.write("P/data/words.txt", words);
        run().exits(0).stderr_has("the source of P changed");
        user(&format!("fetch it {STORE}")).exits(0).stdout_has("is installed");
        world.sh("cat 'windows user'/installs/it/*/dev/P/data/words.txt | fold -w3 | sort | xargs")
    };
    assert_eq!(replace("two"), "one two\n", "the install that is in use stays whole");
    world.write("gate", "");
    running.finish().exits(0);
    assert_eq!(replace("six"), "six\n");

    world.edit("P/jlkiln.toml", "'check'", "'crash'");
    assert_eq!(
        verdict(&run().exits(1).stdout_has("exception 0xC0000005").json()["checks"]),
        "fail runtime-crash"
    );
    world.run(&format!("verify {STORE}")).exits(0);
}
