//! Precompile caches are reused where they are right, and nowhere else.
//!
//! Each project ends its build with an error that shows what it saw, which costs seconds.

use crate::harness::{QUICK, Ran, World, stop_with};
use crate::{julias, package_server};

const SIDE: &str = "6f1d3c52-8a0e-4b57-9c44-2d7e5a1b9f21";
const MIDDLE: &str = "6f1d3c52-8a0e-4b57-9c44-2d7e5a1b9f22";

fn developed(world: &World, name: &str, uuid: &str, needs: &[(&str, &str)], code: &str) {
    world.package(name, code);
    let deps: String = needs.iter().map(|(name, uuid)| format!("{name} = '{uuid}'\n")).collect();
    let sources: String =
        needs.iter().map(|(name, _)| format!("{name} = {{ path = '../{name}' }}\n")).collect();
    world.write(
        &format!("{name}/Project.toml"),
        format!("name = '{name}'\nuuid = '{uuid}'\n[deps]\n{deps}[sources]\n{sources}"),
    );
}

/// Nothing that `Side` and `Middle` read is a file that Julia tracks.
fn what_a_package_reads_while_it_loads_is_never_stale(julia: &str, options: &str) {
    let world = World::new();
    let side = "println(\"Side is precompiled\")
        const FOLDER = dirname(@__DIR__)
        const RATE = read(joinpath(FOLDER, \"data/rate.txt\"), String)
        const PLUGINS = join(readdir(joinpath(FOLDER, \"plugins\")))
        const BUILT = read(joinpath(FOLDER, \"deps/built.txt\"), String)
        const MOOD = get(Base.get_preferences(Base.PkgId(@__MODULE__).uuid), \"mood\", \"calm\")";
    developed(&world, "Side", SIDE, &[], side);
    world.write("Side/data/rate.txt", "1");
    world.write("Side/data/note.txt", "x");
    world.write("Side/plugins/a", "");
    world.write("Side/deps/build.jl", "write(\"built.txt\", read(\"../data/rate.txt\"))");
    // It reads its dependency's file without loading that package.
    let middle = "const NOTE = read(joinpath(Base.find_package(\"Side\"), \"../../data/note.txt\") |> normpath, String)";
    developed(&world, "Middle", MIDDLE, &[("Side", SIDE)], middle);
    let seen = "saw $(Side.RATE) $(Side.BUILT) $(Side.PLUGINS) $(Side.MOOD) $(Middle.NOTE).";
    let top = format!("using Middle, Side\n{}", stop_with(seen));
    developed(
        &world,
        "Top",
        "6f1d3c52-8a0e-4b57-9c44-2d7e5a1b9f23",
        &[("Middle", MIDDLE), ("Side", SIDE)],
        &top,
    );
    world.config(
        "Top",
        &format!("julia = '{julia}'"),
        &format!("kind = 'sysimage'\n{QUICK}\n{options}"),
    );
    let run = || world.run("run Top --store store -v").exits(1);

    run().stdout_has("saw 1 1 a calm x.").stderr_has("Side is precompiled");
    world.edit("Top/src/Top.jl", "saw", "sees");
    assert!(!run().stdout_has("sees 1 1 a calm x.").stderr.contains("Side is precompiled"));
    world.sh(
        "printf 2 > Side/data/rate.txt && printf y > Side/data/note.txt && touch Side/plugins/b",
    );
    run().stdout_has("sees 2 2 ab calm y.");
    world.write("Top/LocalPreferences.toml", "Side.mood = 'wild'");
    run().stdout_has("sees 2 2 ab wild y.");
}

#[test]
fn package_images_are_never_stale() {
    what_a_package_reads_while_it_loads_is_never_stale(julias::version(), "");
}

#[test]
fn the_caches_of_a_whole_image_are_never_stale() {
    what_a_package_reads_while_it_loads_is_never_stale("1.10.4", "backend = 'native'");
}

#[test]
fn a_users_projects_share_registry_caches_and_an_agents_repositories_do_not() {
    let world = World::new();
    let server = package_server::start(&world);
    for name in ["First", "Second"] {
        world.package(name, &format!("using Greeting\n{}", stop_with("stop here")));
        let project = world.read(&format!("{name}/Project.toml"));
        world.write(
            &format!("{name}/Project.toml"),
            format!("{project}[deps]\nGreeting = '{}'", package_server::GREETING),
        );
        world.config(name, "julia = '1.10.4'", &format!("kind = 'sysimage'\n{QUICK}"));
        world.sh(&format!(
            "cd {name} && git init -q && git remote add origin https://example.org/{name}.git"
        ));
        world.sh(&format!("cd {name} && git add -A && git commit -qm first"));
    }
    let online = |line: &str| {
        let mut command = world.command("home", line);
        command.env("JULIA_PKG_SERVER", &server.url).env_remove("JULIA_PKG_OFFLINE");
        command
    };
    let precompiles =
        |ran: Ran| ran.stdout_has("stop here").stderr.contains("Precompiled Greeting");
    let run = |name: &str| {
        precompiles(Ran::of(&mut online(&format!("run {name} --store {name}.store -v"))))
    };
    assert_eq!([run("First"), run("Second")], [true, false]);

    // Other preferences need another cache, and the first one is kept meanwhile.
    world.write("Second/LocalPreferences.toml", "Greeting.loud = true");
    world.sh("cd Second && git add -A");
    assert_eq!([run("Second"), run("First")], [true, false]);
    world.sh("cd Second && git rm -qf LocalPreferences.toml");

    let job = |name: &str| {
        let staged =
            Ran::of(&mut online(&format!("stage {name} --staging staging --store store --json")))
                .exits(0);
        let order = staged.json()["order"].as_str().unwrap().to_owned();
        precompiles(Ran::of(&mut online(&format!("job 1 --staging staging --order {order} -v"))))
    };
    assert_eq!([job("First"), job("Second")], [true, true]);
    world.edit("First/src/First.jl", "using", "import");
    assert!(!job("First"), "a repository keeps its own caches");
}
