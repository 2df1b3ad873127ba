//! Sysimages of a project with one of everything, followed from its sources to another user's
//! machine.

use jlkiln_testkit::web::Server;

use crate::fallbacks::BROKEN_CHAIN;
use crate::harness::{QUICK, Ran, STORE, World, verdict};
use crate::package_server;

/// The `Kitchen` fixture, once it is built and has passed its check.
pub struct Kitchen {
    world: World,
    server: Server,
}

impl Kitchen {
    /// With `backend = "native"` in the result, it got there by way of a chained image that failed
    /// its probe.
    pub fn build(julia: &str, backend: &str) -> Self {
        let world = World::new();
        if backend == "native" {
            world.alter_jlkiln(BROKEN_CHAIN);
        }
        let server = package_server::start(&world);
        world.copy("cli/tests/fixtures/Kitchen");
        world.copy("cli/tests/fixtures/Leaky");
        world.copy("cli/tests/fixtures/Branch");
        world.sh("cd Branch && git init -q -b main && git add -A && git commit -qm first");
        let scripts = "workload = 'workload.jl'\nsmoke = 'test/smoke.jl'";
        world.config(
            "Kitchen",
            &format!("julia = '{julia}'"),
            &format!("kind = 'sysimage'\n{scripts}\ninteractive = false\n{QUICK}"),
        );
        let kitchen = Self { world, server };

        let before = kitchen.users_files();
        let report = kitchen.run().exits(0).stderr_has("Created a signing key").json();
        assert_eq!(kitchen.users_files(), before, "the user's project and depot are only read");
        assert_eq!([verdict(&report["builds"]), verdict(&report["checks"])], ["pass"; 2]);
        let build = &report["builds"][0];
        assert_eq!(build["backend"], backend);
        let repaired = build["repaired"].as_array().unwrap();
        assert!(repaired.contains(&"Leaky.kernel(::Vector{Float32})".into()));
        let findings = build["findings"].as_array().unwrap();
        assert!(findings.iter().all(|finding| finding["severity"] == "warning"));
        assert!(report["checks"][0]["observed"]["libraries"].to_string().contains("libanswer.so"));
        kitchen
    }

    fn users_files(&self) -> String {
        let files = "find Kitchen Leaky user-depot -type f ! -name jlkiln.lock";
        self.world.sh(&format!("{files} | sort | xargs sha256sum"))
    }

    fn run(&self) -> Ran {
        let mut command = self.world.command("home", "run Kitchen --store store --json");
        Ran::of(command.env("JULIA_PKG_SERVER", &self.server.url).env_remove("JULIA_PKG_OFFLINE"))
    }

    fn assert_a_new_smoke_test_needs_no_build(&self) {
        let world = &self.world;
        world.edit("Kitchen/test/smoke.jl", "\"mint\"", "\"sage\"");
        let report = self.run().exits(1).json();
        assert_eq!(report["builds"][0]["cached"], true);
        assert_eq!(verdict(&report["checks"]), "fail smoke-test-failed");
        let message = report["checks"][0]["findings"][0]["message"].as_str().unwrap();
        assert!(message.contains("AssertionError"), "{message}");
        world.run_as("user", &format!("fetch it {STORE}")).exits(1).stderr_has("smoke-test-failed");
        world.edit("Kitchen/test/smoke.jl", "\"sage\"", "\"mint\"");
        assert_eq!(self.run().exits(0).json()["checks"][0]["cached"], true);
    }

    /// Takes away the server, the sources and the build's caches, and has another user run it.
    pub fn move_away(self) -> World {
        let Self { world, server, .. } = self;
        drop(server);
        world.sh("cp Kitchen/test/smoke.jl . && mv Kitchen Elsewhere");
        world.sh("rm -r Leaky Branch served home/cache-v1");
        world
            .run_as("user", &format!("fetch it {STORE}"))
            .exits(0)
            .stderr_has("exactly this combination");
        world.run_as("user", &format!("verify {STORE}")).exits(0);
        world.sh("readelf -lW user/installs/it/*/lib/julia/sys.so | grep GNU_EH_FRAME");
        world.sh("mv store store.away");
        let smoke = || world.run_as("user", "exec it -- -O0 smoke.jl");
        // Where the image runs, an override is that user's own choice, as with any Julia.
        smoke().exits(1).stderr_has("/usr/share/libanswer.so");
        world.sh("rm user-depot/artifacts/Overrides.toml");
        smoke().exits(0).stdout_has("all there");
        world
    }
}

#[test]
fn a_julia_1_10_image_runs_with_nothing_of_its_build() {
    Kitchen::build("1.10.4", "chained")
        .move_away()
        .run_as("user", "exec it -- -E VERSION")
        .exits(0)
        .stdout_has("1.10.4");
}

#[test]
fn a_julia_1_12_image_runs_only_with_its_own_julia_and_current_sources() {
    let kitchen = Kitchen::build("1.12.5", "chained");
    kitchen.assert_a_new_smoke_test_needs_no_build();
    let world = kitchen.move_away();
    let mut to_file = world.command("user", "exec it -- --trace-compile=stderr -e println(\"a\")");
    let printed =
        Ran::of(to_file.stdout(std::fs::File::create(world.path("printed")).unwrap())).exits(0);
    assert_eq!(
        (&*printed.stderr, &*world.read("printed")),
        ("", "a\n"),
        "plain printing needs no compiler"
    );

    world
        .run_as("user", "exec it -- -E any(id->id.name==\"Pkg\",keys(Base.loaded_modules))")
        .exits(0)
        .stdout_has("false");

    let as_stock = "(which(__precompile__,(Bool,)).file,Base.include_callbacks)";
    world
        .run_as("user", &format!("exec it -- -E {as_stock}"))
        .exits(0)
        .stdout_has("(Symbol(\"loading.jl\"), Any[])");

    let openlibm = world.julia("1.12.5").join("lib/julia/libopenlibm.so");
    let stack = world.sh(&format!("readelf -lW '{}' | grep GNU_STACK", openlibm.display()));
    assert!(stack.contains(" RW "), "glibc 2.41 refuses an executable stack: {stack}");

    let neighbour = world.julia("1.12.2");
    let mut on_a_cluster = world.command("user", "exec it -- -E VERSION");
    on_a_cluster
        .env("LD_LIBRARY_PATH", neighbour.join("lib"))
        .env("JULIA_BINDIR", neighbour.join("bin"));
    Ran::of(&mut on_a_cluster).exits(0).stdout_has("1.12.5");
    let with_neighbour = |home: &str, line: &str| {
        Ran::of(
            world
                .command(home, line)
                .env("JLKILN_JULIA_SOURCE", "installed")
                .env("PATH", neighbour.join("bin")),
        )
    };
    world.sh("mv store.away store");
    with_neighbour("bare", &format!("exec it {STORE} -- -e 1")).exits(3).stderr_has("Julia 1.12.5");
    // The Julia that an install was made with is replaced by another.
    let own = world.julia("1.12.5");
    world.edit("user/installs/it/current.json", own.to_str().unwrap(), neighbour.to_str().unwrap());
    with_neighbour("user", "exec it -- -e 1").exits(3).stderr_has("Julia 1.12.5");
    world.run_as("user", "exec it -- -E Sys.BINDIR").exits(0).stdout_has(own.to_str().unwrap());
    let by_hand = format!(
        "'{}/bin/julia' -J user/installs/it/*/lib/julia/sys.so -e 1 2>&1 || echo refused",
        neighbour.display()
    );
    assert!(
        world
            .sh(&by_hand)
            .ends_with("cannot run on Julia 1.12.2. Start it with `jlkiln exec`.\nrefused\n")
    );

    world.copy("cli/tests/fixtures/Leaky");
    world.run_as("user", "exec it -- --project=Elsewhere -e 1").exits(0);
    assert_eq!(as_an_editor_starts_it(&world, "Elsewhere"), "");
    world.edit("Leaky/src/Leaky.jl", "42", "43");
    assert!(as_an_editor_starts_it(&world, "Elsewhere").contains("Leaky: src/Leaky.jl"));
    world
        .run_as("user", "exec it -- --project=Elsewhere -e 1")
        .exits(1)
        .stderr_has("Leaky: src/Leaky.jl");
    world
        .run_as("user", "exec it --allow-stale -- --project=Elsewhere -e 1")
        .exits(0)
        .stderr_lacks("WARNING");
    world.write("other/Project.toml", "");
    world.write(
        "other/Manifest.toml",
        "[[Greeting]]\nuuid = '6f1d3c52-8a0e-4b57-9c44-2d7e5a1b9f02'\nversion = '1.1.0'\ngit-tree-sha1 = '0'",
    );
    Ran::of(world.command("user", "exec it -- -e 1").current_dir(world.path("other")))
        .exits(1)
        .stderr_has("Greeting: the manifest has 1.1.0");
    assert!(as_an_editor_starts_it(&world, "other").contains("Greeting: the manifest has"));
}

/// What Julia says when it is started by the lines for VS Code. Nothing may be compiled for that.
fn as_an_editor_starts_it(world: &World, project: &str) -> String {
    let lines =
        world.run_as("user", "path it --editors").exits(0).stdout_has("installkernel").stdout;
    let settings: String = lines.lines().filter(|line| line.contains("\"julia.")).collect();
    let settings = format!("{{{}}}", settings.trim_end_matches(','));
    let settings: serde_json::Value = serde_json::from_str(&settings).unwrap();
    let mut julia = std::process::Command::new(settings["julia.executablePath"].as_str().unwrap());
    julia.arg(settings["julia.additionalArgs"][0].as_str().unwrap());
    julia.args([&format!("--project={project}"), "--trace-compile=stderr", "-e", "1"]);
    julia.env("JULIA_DEPOT_PATH", world.path("user-depot")).current_dir(world.path(""));
    Ran::of(&mut julia).exits(0).stderr_lacks("precompile(").stderr
}
