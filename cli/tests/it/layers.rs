//! Real builds that share an artifact, and ship only the lazy ones that they use.

use serde_json::Value;

use crate::harness::{QUICK, Ran, STORE, World};
use crate::registry::{Registry, uuid};

const TOOLKIT_SIZE: u64 = 6_000_000;

/// `Kit` has a large artifact, and a lazy one for each way of being used. It declares `Other`, as
/// FFTW does MKL_jll, whose own precompilation uses a lazy artifact.
fn registry(world: &World) -> Registry<'_> {
    let mut registry = Registry::new(world);
    world.sh(&format!("mkdir toolkit && head -c {TOOLKIT_SIZE} /dev/urandom > toolkit/library"));
    let lazy = |name: &str| {
        world.write(&format!("{name}/text"), name);
        registry.add_artifact(name, true)
    };
    let own = ["constant", "started", "worked", "unused"].map(lazy).concat();
    let others = lazy("declared");
    let own = own + &registry.add_artifact("toolkit", false);
    // LazyArtifacts would bring all of Pkg into the image.
    let head = r#"using Artifacts
        folder(name) = artifact_path(artifact_hash(name, joinpath(@__DIR__, "..", "Artifacts.toml")))
        "#;
    let code = format!("{head}const FOLDER = folder(\"declared\")");
    registry.add(
        "Other",
        "1.0.0",
        &["Artifacts"],
        &[("Artifacts.toml", &others), ("src/more.jl", &code)],
    );
    let code =
        format!("{head}const FOLDER = folder(\"constant\")\n__init__() = folder(\"started\")");
    let files = [("Artifacts.toml", own.as_str()), ("src/more.jl", &code)];
    registry.add("Kit", "1.0.0", &["Artifacts", "Other"], &files);
    registry
}

fn write_project(world: &World, name: &str) {
    world.package(name, "import Kit\nanswer() = 1");
    let file = format!("{name}/Project.toml");
    world.write(&file, format!("{}[deps]\nKit = '{}'", world.read(&file), uuid("Kit")));
    world.config(name, "", &format!("kind = 'sysimage'\ninteractive = false\n{QUICK}"));
}

fn lazy_artifacts(world: &World, fetched: &Value) -> String {
    world.sh(&format!("cd {}/depot/artifacts && grep -h '' */text | sort | xargs", fetched["path"]))
}

#[test]
fn an_edit_and_a_second_project_move_no_artifact() {
    let world = World::new();
    let registry = registry(&world);
    write_project(&world, "P");
    world.write("P/work.jl", "using P; P.Kit.folder(\"worked\")");
    world.write("P/jlkiln.toml", world.read("P/jlkiln.toml") + "workload = 'work.jl'");
    let run = |line: &str| registry.run("home", line).exits(0);
    let first = run("run P --store store --json").stderr_has("toolkit 6").json();
    let fetched = world.run_as("user", &format!("fetch it {STORE} --json")).exits(0).json();
    assert_eq!(fetched["downloaded"], first["builds"][0]["size"]);
    assert_eq!(lazy_artifacts(&world, &fetched), "constant started worked\n");
    let toolkit = first["builds"][0]["layers"][0][0].as_str().unwrap();
    let stamps =
        || world.sh(&format!("stat -c '%i %y' store/{toolkit} home/cache-v1/packed/*/parts/*"));
    let before = stamps();

    world.edit("P/src/P.jl", "= 1", "= 2");
    let edited = run("run P --store store --json").json();
    assert_eq!(stamps(), before, "no layer is packed or stored again");
    let updated = world.run_as("user", "update --json").exits(0).json()["installs"][0].clone();
    let own_size = world.path("store").join(edited["builds"][0]["archive"].as_str().unwrap());
    assert_eq!(updated["downloaded"], own_size.metadata().unwrap().len());
    assert_eq!(lazy_artifacts(&world, &updated), "constant started worked\n");
    let report = registry.run("other", &format!("reproduce it {STORE} --json")).exits(0).json();
    assert_eq!(report["identical"], true);

    // A build has written to the artifact that it shares with jlkiln's depot.
    world.sh("for file in home/cache-v1/work/*/bundle*/depot/artifacts/*/library; do chmod u+w $file; echo more >> $file; done");
    write_project(&world, "Q");
    world.edit("Q/jlkiln.toml", "'it'", "'second'");
    let second = run("run Q --store store --json").json();
    assert_eq!(second["builds"][0]["layers"][0][0], toolkit);
    let fetched = world.run_as("user", &format!("fetch second {STORE} --json")).exits(0).json();
    let size = second["builds"][0]["size"].as_u64().unwrap();
    assert!(fetched["downloaded"].as_u64().unwrap() < size - TOOLKIT_SIZE);
    assert_eq!(lazy_artifacts(&world, &fetched), "constant started\n");

    let mut with_depot = world.command("julian", &format!("fetch second {STORE} --json"));
    with_depot.env("JULIA_DEPOT_PATH", world.path("home/cache-v1/depot"));
    let downloaded = Ran::of(&mut with_depot).exits(0).json()["downloaded"].as_u64().unwrap();
    assert!(downloaded < size - TOOLKIT_SIZE);

    let kept = || world.sh("find user/layers -name library | wc -l");
    world.run_as("user", "uninstall it").exits(0);
    assert_eq!(kept(), "1\n");
    world.run_as("user", "uninstall second").exits(0);
    assert_eq!(kept(), "0\n");
}

#[test]
fn a_projects_own_local_toolkit_is_refused() {
    let world = World::new();
    world.package("P", "");
    let runtime = uuid("CUDA_Runtime_jll");
    let more = format!(
        "[extras]\nCUDA_Runtime_jll = '{runtime}'\n[preferences.CUDA_Runtime_jll]\nlocal = 'true'"
    );
    world.write("P/Project.toml", world.read("P/Project.toml") + &more);
    world.config("P", "cuda = ['12.9']", "kind = 'sysimage'");
    world.run("lock P").exits(2).stderr_has("`local = true` for CUDA_Runtime_jll");
}
