//! A trimmed app from `run` to `exec` through S3, and what makes it build again.

use jlkiln_testkit::s3::{self, BUCKET, S3Server};

use crate::harness::{HARMLESS, Ran, World, stop_with};

#[test]
fn an_app_goes_through_minio_and_anonymous_http_and_is_built_only_once() {
    let world = World::new();
    let minio = S3Server::minio();
    world.copy("examples/hello");
    world.run("keygen shared.key").exits(0);
    let run = |home: &str| {
        let line = format!("run hello --store s3://{BUCKET}/hello --signing-key shared.key --json");
        let report = Ran::of(world.command(home, &line).envs(s3::variables(&minio.endpoint)))
            .exits(0)
            .json();
        assert_eq!(report["builds"][0]["backend"], "native");
        assert!(
            report["builds"][0]["fallback_reason"].as_str().unwrap().starts_with("a trimmed app")
        );
        ["builds", "checks"].map(|list| report[list][0]["cached"].as_bool().unwrap())
    };
    assert_eq!(run("home"), [false, false]);
    world.write("hello/README.md", "Words.");
    world.write("hello/docs/guide.md", "More words.");
    assert_eq!(run("home"), [true, true]);
    assert_eq!(run("bare-colleague"), [true, true]);
    world.edit("hello/jlkiln.toml", "kiln", "oven");
    assert_eq!(run("bare-colleague"), [true, false]);
    assert!(!world.path("bare-colleague/toolchains").exists(), "checking an app takes no Julia");

    let store = format!("--store {}/{BUCKET}/hello --key shared.pub", minio.endpoint);
    let mut user = world.command("bare-user", &format!("exec hello {store} -- you"));
    assert_eq!(Ran::of(user.env("PATH", "/nonexistent")).exits(0).stdout, "Hello, you!\n");

    world.sh("rm -r hello home/cache-v1");
    let report =
        world.run_as("auditor", &format!("reproduce hello {store} --json")).exits(0).json();
    assert_eq!(
        (&report["build"], &report["check"], &report["differences"]),
        (&"pass".into(), &"pass".into(), &serde_json::json!([]))
    );
    assert_eq!(report["identical"], true);
    assert!(report["identical_files"].as_u64().unwrap() > 10);
}

/// The package fails to load, which costs seconds, and each run still says what it found changed.
#[test]
fn each_input_is_part_of_the_build_key() {
    let world = World::new();
    world.package("P", &format!("include_dependency(\"../NOTES.md\")\n{}", stop_with("stop here")));
    for file in ["NOTES.md", "README.md", "data/table.csv", "work.jl", "smoke.jl"] {
        world.write(&format!("P/{file}"), "1");
    }
    world.config(
        "P",
        "julia = '1.12'",
        "kind = 'sysimage'\nworkload = 'work.jl'\nsmoke = 'smoke.jl'\nreproducible = false",
    );
    let reason = || {
        world.run("run P --store store --json").exits(1).json()["builds"][0]["reason"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };
    reason();
    let source = "the source of P changed";
    for (change, expected) in [
        ("echo 2 | tee P/README.md P/smoke.jl", "the last build failed"),
        ("echo '# more' >> P/src/P.jl", source),
        ("echo 2 > P/NOTES.md", source),
        ("echo 2 > P/data/table.csv", source),
        ("echo 2 > P/work.jl", source),
        ("echo 'P.fast = true' > P/LocalPreferences.toml", "a preference changed"),
        ("echo 'optimize = 1' >> P/jlkiln.toml", "an option changed"),
        ("echo 'cpu_target = \"generic\"' >> P/jlkiln.toml", "an option changed"),
        ("sed -i s/0.1.0/0.2.0/ P/Project.toml", source),
    ] {
        world.sh(change);
        assert!(reason().contains(expected), "{change}");
    }
    let mut lock = world.command("home", "lock P --update");
    Ran::of(
        lock.env("JLKILN_JULIA_SOURCE", "installed").env("PATH", world.julia("1.12.2").join("bin")),
    )
    .exits(0);
    assert!(reason().contains("Julia changed"));
    world.sh("echo 'packages = [\"P\", \"Random\"]' >> P/jlkiln.toml");
    assert!(reason().contains("the list of packages changed"));

    world.alter_jlkiln(HARMLESS);
    let report = world.run("run P --store store --json").exits(1).json();
    assert_eq!(report["builds"][0]["reason"], "jlkiln changed");
}
