//! The PackageCompiler backend, with a copy of that package that the caller names.

use crate::harness::{QUICK, STORE, World, verdict};

#[test]
#[ignore = "needs JLKILN_TEST_PACKAGECOMPILER: a manifest that has PackageCompiler and its dependencies by absolute path"]
fn package_compiler_builds_a_repaired_sysimage_and_a_trimmed_app() {
    let world = World::new();
    let manifest =
        std::env::var("JLKILN_TEST_PACKAGECOMPILER").expect("see the reason for `ignore`");
    world.copy("cli/tests/fixtures/Leaky");
    world.copy("examples/hello");
    world
        .sh(&format!("cp '{manifest}' Leaky/Manifest.toml && cp '{manifest}' hello/Manifest.toml"));
    let artifact = format!("kind = 'sysimage'\nbackend = 'packagecompiler'\n{QUICK}");

    world.config("Leaky", "", &format!("{artifact}\nleaks = 'fail'"));
    assert!(
        verdict(&world.run("run Leaky --store store --json").exits(1).json()["builds"])
            .starts_with("fail gpu-")
    );
    world.config("Leaky", "", &artifact);
    world.run("run Leaky --store store").exits(0).stdout_has("Repaired");
    let loaded = "-E any(id->id.name==\"PackageCompiler\",keys(Base.loaded_modules))";
    assert_eq!(
        world.run_as("user", &format!("exec it {STORE} -- {loaded}")).exits(0).stdout,
        "false\n"
    );

    world.write(
        "hello/jlkiln.toml",
        world.read("hello/jlkiln.toml") + "backend = 'packagecompiler'",
    );
    world.run("run hello --store store").exits(0);
    world.run_as("user", &format!("exec hello {STORE} -- you")).exits(0).stdout_has("Hello, you!");
}
