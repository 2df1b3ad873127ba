//! Where Julia comes from, and the lock.

use jlkiln_dist::files::hash_file;
use jlkiln_testkit::web::Server;
use serde_json::json;

use crate::harness::{Ran, World};

fn project(julia: &str) -> World {
    let world = World::new();
    world.package("P", "");
    world.config("P", &format!("julia = '{julia}'"), "kind = 'sysimage'");
    world
}

#[test]
fn the_official_download_is_checked_against_versions_json() {
    let world = project("1.12");
    let real = world.julia("1.12.5");
    // The layout of the official archive, around a real runtime. Its `julia` hands over to the real
    // one.
    world.write(
        "julia-1.12.5/bin/julia",
        format!(
            "#!/bin/sh\nJULIA_DEPOT_PATH=$JULIA_DEPOT_PATH: exec '{}/bin/julia' \"$@\"\n",
            real.display()
        ),
    );
    world.sh(&format!("cd julia-1.12.5; chmod +x bin/julia; mkdir -p lib/julia ../served/bin; cp -a '{}'/lib/julia/libjulia-internal.* lib/julia; cd ..; tar czf served/bin/julia.tar.gz julia-1.12.5", real.display()));
    let server = Server::folder(&world.path("served"));
    let archive = hash_file(&world.path("served/bin/julia.tar.gz")).unwrap();
    let announce = |sha256: &str| {
        let file = |triplet| json!({ "url": format!("{}/bin/julia.tar.gz", server.url), "triplet": triplet, "extension": "tar.gz", "size": archive.size, "sha256": sha256 });
        let glibc = file(format!("{}-linux-gnu", std::env::consts::ARCH));
        let musl = file("x86_64-linux-musl".into());
        let versions = json!({ "1.12.5": { "files": [musl, glibc] }, "1.12.6": { "files": [musl] }, "1.13.0-rc1": { "files": [glibc] } });
        world.write("served/bin/versions.json", versions.to_string());
    };
    let lock = || {
        Ran::of(
            world
                .command("bare", "lock P --json")
                .env("JLKILN_JULIA_SOURCE", "official")
                .env("JULIAUP_SERVER", &server.url),
        )
    };
    announce(&"0".repeat(64));
    lock().exits(3).stdout_has("SHA-256");
    assert_eq!(world.sh("find bare/toolchains -name julia -o -name '*.gz*'"), "");
    announce(&archive.sha256.to_string());
    let pin = &lock().exits(0).json()["julia"][0];
    assert_eq!(
        [&pin["version"], &pin["source"], &pin["sha256"]],
        [&json!("1.12.5"), &json!("official"), &json!(archive.sha256)]
    );
    world.config("P", "julia = '1.11'", "kind = 'sysimage'");
    lock().exits(2).stdout_has("Available: 1.12.5.");
    // A release candidate is taken when it is named. This archive then shows that it is another.
    world.config("P", "julia = '1.13.0-rc1'", "kind = 'sysimage'");
    lock().exits(3).stdout_has("does not hold Julia 1.13.0-rc1");
}

#[test]
fn an_installed_julia_is_found_through_juliaup_or_path() {
    let world = project("1.12");
    let real = world.julia("1.12.5");
    let state = json!({ "Default": "release", "InstalledVersions": { "1.12.5+0": { "Path": "./julia-1.12.5+0" } }, "InstalledChannels": { "release": { "Version": "1.12.5+0" } } });
    world.write("up/juliaup/juliaup.json", state.to_string());
    std::os::unix::fs::symlink(&real, world.path("up/juliaup/julia-1.12.5+0")).unwrap();
    for (depot, path) in [("up", "/nonexistent".into()), ("none", real.join("bin"))] {
        let mut lock = world.command("bare", "lock P --update --json");
        lock.env("JLKILN_JULIA_SOURCE", "installed")
            .env("JULIAUP_DEPOT_PATH", world.path(depot))
            .env("PATH", path);
        assert_eq!(Ran::of(&mut lock).exits(0).json()["julia"][0]["source"], "installed");
    }
}

#[test]
fn a_version_that_cannot_be_had_lists_those_that_can() {
    project("1.12.99")
        .run("run P")
        .exits(2)
        .stderr_has("Julia 1.12.99 cannot be had")
        .stderr_has("1.12.5");
}

#[test]
fn locked_fails_on_drift_and_names_it() {
    let world = project("1.12.5");
    world.run("run P --locked").exits(1).stderr_has("there is no jlkiln.lock");
    world.run("lock P").exits(0);
    world.run("lock P --locked").exits(0);
    let lock = world.read("P/jlkiln.lock");
    assert!(
        !lock.contains("://") && !lock.contains("wörld"),
        "a lock names no host and no folder:\n{lock}"
    );
    world.edit(
        "P/Project.toml",
        "version = '0.1.0'",
        "[deps]\nDates = 'ade2ca70-3891-5945-98fb-dc099432e06a'",
    );
    world.run("run P --locked").exits(1).stderr_has("the dependency Dates was added");
    world.config("P", "julia = '1.10'", "kind = 'sysimage'");
    world.run("run P --locked").exits(1).stderr_has("Julia 1.10 is not pinned");
    assert_eq!(world.read("P/jlkiln.lock"), lock);
    world.write("P/jlkiln.lock", lock.replace("format = 2", "format = 3"));
    world.run("run P").exits(2).stderr_has("Upgrade jlkiln");
}

#[test]
fn a_dependency_that_cannot_be_found_is_a_published_failure() {
    let world = project("1.12.5");
    world.edit(
        "P/Project.toml",
        "version = '0.1.0'",
        "[deps]\nGone = '00000000-0000-4000-8000-000000000009'",
    );
    let report = world.run("run P --store store --json").exits(1).json();
    assert_eq!(crate::harness::verdict(&report["builds"]), "fail package-unavailable");
    assert!(world.read("store/index.html").contains("package-unavailable"));
}

#[test]
fn a_package_that_is_both_a_dependency_and_a_weak_one_is_weak() {
    let world = World::new();
    world.package("P", "");
    let entry = "Elsewhere = '6f1d3c52-8a0e-4b57-9c44-2d7e5a1b9f09'";
    world.write(
        "P/Project.toml",
        format!(
            "{}[deps]\n{entry}\n[weakdeps]\n{entry}\n[compat]\nElsewhere = '1'\n",
            world.read("P/Project.toml")
        ),
    );
    world.run("lock P").exits(0);
    assert!(!world.read("P/jlkiln.lock").contains("[[deps.Elsewhere]]"));
}

#[test]
fn a_lock_without_the_libraries_of_condas_julia_still_holds_and_gains_them() {
    let world = project("1.12.5");
    world.run("lock P").exits(0);
    let lock = world.read("P/jlkiln.lock");
    assert!(lock.contains("libopenblas"), "{lock}");
    world.sh("sed -i -e '/^libraries = /,/]$/d' -e '/library_sha256/,/^$/d' P/jlkiln.lock && ! grep libopenblas P/jlkiln.lock");
    world.run("lock P --locked").exits(0);
    world.run("lock P").exits(0);
    assert_eq!(world.read("P/jlkiln.lock"), lock);
}

#[test]
fn a_library_of_condas_julia_with_another_checksum_is_refused_before_it_is_downloaded() {
    let world = project("1.12.5");
    world.run("lock P").exits(0);
    let zeros = "0".repeat(64);
    world.sh(&format!(r#"sed -i 's/^gmp = .*/gmp = "{zeros}"/' P/jlkiln.lock"#));
    world.config("P", "julia = '1.12.5'", "kind = 'sysimage'\nreproducible = true");
    world.run("run P").exits(1).stderr_has("gmp no longer has the checksum that was pinned");
}

#[test]
fn an_unknown_series_on_the_path_does_not_answer_a_request_for_any_julia() {
    let world = project("1");
    world.julia("1.12.5");
    world.write("future/lib/julia/libjulia-internal.so", "");
    world.write("future/include/julia/julia_version.h", "#define JULIA_VERSION_STRING \"1.99.0\"");
    world.sh("mkdir future/bin && cp /bin/false future/bin/julia");
    let run = |line: &str| {
        let mut command = world.command("home", line);
        command.env("JLKILN_JULIA_SOURCE", "installed,conda-forge");
        Ran::of(command.env("PATH", world.path("future/bin")))
    };
    run("doctor").stdout_has("1.99.0");
    assert_eq!(run("lock P --json").exits(0).json()["julia"][0]["source"], "conda-forge");
}
