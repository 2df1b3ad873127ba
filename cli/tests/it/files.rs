//! Which of a project's files are published.

use crate::harness::{Ran, World};
use crate::shell_app;

const CANARY: &str = "canary-0123456789";

/// The package `mono/P`, in a checkout that keeps files private in every way that git has.
fn monorepo() -> World {
    let world = World::new();
    world.locked_package("const PAPER = \"https://example.org/paper/1\"\nis_test(mode) = mode == \"test\"\nhelp() = read(joinpath(@__DIR__, \"..\", \"docs\", \"help.txt\"))");
    world.config("P", "", "kind = 'app'");
    world.sh("git init -q mono && mv P mono && cd mono && git config core.excludesFile \"$PWD/../global\"");
    world.write("mono/.gitignore", "results/\n*.csv\nLocalPreferences.toml\n");
    world.write("mono/.git/info/exclude", "notes.txt\n");
    world.write("global", "*.bak\n");
    for file in [
        "results/a",
        "notes.txt",
        "src/P.jl.bak",
        "config/.env",
        "paper/draft.tex",
        "test/key",
        "../common/b.csv",
        "../../patients/list",
    ] {
        world.write(&format!("mono/P/{file}"), CANARY);
    }
    world.write("mono/P/LocalPreferences.toml", format!("P.password = '{CANARY}'"));
    for file in ["P/docs/help.txt", "P/data/tracked.csv", "P/data/new.txt", "common/a.txt"] {
        world.write(&format!("mono/{file}"), "public");
    }
    world.sh("cd mono/P && ln -s ../../../patients data/raw && ln -s ../../common data/common && git add -f data/tracked.csv");
    world
}

#[test]
fn a_build_gets_what_git_would_commit_and_the_rest_is_named() {
    let world = monorepo();
    let listed = world.run("files mono/P").exits(0);
    let expected = "P/Project.toml P/data/common/a.txt P/data/new.txt P/data/tracked.csv P/docs/help.txt P/src/P.jl";
    assert_eq!(listed.stdout.split_whitespace().collect::<Vec<_>>().join(" "), expected);
    listed
        .stderr_has("P/data/raw is left out, since it is a link")
        .stderr_has("P/test is left out")
        .stderr_has("`include = [\"/LocalPreferences.toml\"]`")
        .stderr_lacks("paper");

    let staged = world.run("stage mono/P --staging staging --store store").exits(0);
    staged
        .stderr_has("files to publish: P/data/common/a.txt, P/data/new.txt")
        .stderr_has("P/data/raw")
        .stderr_lacks(CANARY);
    let all = world.sh("cat mono/P/jlkiln.lock staging/*/orders/*; for file in staging/*/sources/*; do tar xzOf $file; done");
    assert!(all.contains("public") && !all.contains(CANARY));

    let lines = "\n[files]\ninclude = ['/LocalPreferences.toml', '/data/raw']\nexclude = ['/test']";
    world.write("mono/P/jlkiln.toml", world.read("mono/P/jlkiln.toml") + lines);
    let listed = world
        .run("files mono/P")
        .stdout_has("P/data/raw/list")
        .stdout_has("the preference P.password");
    assert_eq!(listed.stderr, "");
}

#[test]
fn a_checkouts_ignore_files_count_on_a_machine_without_git() {
    let world = monorepo();
    let listed =
        Ran::of(world.command("home", "files mono/P").env("PATH", "/nonexistent")).exits(0).stdout;
    assert!(
        listed.contains("new.txt") && !listed.contains("results") && !listed.contains("notes"),
        "{listed}"
    );
}

#[test]
fn only_files_that_the_last_image_lacked_are_named_as_new() {
    let world = shell_app::published("", "true");
    world.write("P/data/added.txt", "x");
    world
        .run("stage P --staging staging --store store")
        .exits(0)
        .stderr_has("files to publish: P/data/added.txt\n");
}

#[test]
fn a_file_that_was_never_added_stays_out_and_is_named_if_the_code_needs_it() {
    let world = World::new();
    world.locked_package(
        "include(\"new.jl\")\nconst TABLES = readdir(joinpath(@__DIR__, \"..\", \"data\"))",
    );
    world.config("P", "", "kind = 'app'");
    world.write("P/.gitignore", "*.bin");
    for file in ["data/rate.txt", "src/P.jl~", "src/P.jl.orig", "src/P.jl.123.cov"] {
        world.write(&format!("P/{file}"), "public");
    }
    world.sh("cd P && git init -q && git add -A && git commit -qm first");
    for file in ["subjects.csv", "src/new.jl", "data/calibration.bin"] {
        world.write(&format!("P/{file}"), CANARY);
    }
    let listed = world.run("files P").exits(0);
    assert_eq!(listed.stdout, "P/Project.toml\nP/data/rate.txt\nP/src/P.jl\n");
    listed
        .stderr_has("though src/P.jl:2 names it. To build with it and publish it, put `include = [\"/src/new.jl\"]`")
        .stderr_has("P/data/calibration.bin is left out")
        .stderr_lacks("subjects");

    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 6\n",
        "0".repeat(64)
    );
    world.write("P/data/rate.txt", pointer);
    world.run("stage P --staging staging --store store").exits(2).stderr_has("git lfs pull");
}

#[test]
fn sources_that_change_while_they_are_packed_are_refused() {
    let world = World::new();
    world.locked_package("");
    world.config("P", "", "kind = 'app'");
    world.sh("cd P && git init -q && git add -A && git commit -qm first");
    // This git edits a file the second time that it is asked what has changed.
    let git = world.sh("command -v git");
    let edits = "case \"$*\" in *status*) [ -e asked ] && echo >> P/src/P.jl; touch asked;; esac";
    world.write("wrapper", format!("#!/bin/sh\n{edits}\nexec {} \"$@\"\n", git.trim()));
    world.sh("install -D wrapper tools/git");
    let path = format!("{}:{}", world.path("tools").display(), std::env::var("PATH").unwrap());
    let mut stage = world.command("home", "stage P --staging staging --store store");
    Ran::of(stage.env("PATH", path)).exits(2).stderr_has("changed while the sources were packed");
    assert!(!world.path("staging/staging-v1/orders").exists());
}
