//! What `init` writes, and that actionlint accepts every workflow.

use std::process::Command;

use jlkiln_testkit::{program, repository};

use crate::harness::{Ran, World};

fn lint(folder: &std::path::Path) {
    let files = std::fs::read_dir(folder.join(".github/workflows"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    Ran::of(Command::new(program("actionlint")).args(files).current_dir(folder)).exits(0);
}

#[test]
fn the_files_fit_the_project_and_nothing_is_overwritten() {
    let world = World::new();
    world.sh("git init -q -b trunk .");
    world.package("Solver", "main(args) = 0\n    @main");
    let gpu = "[deps]\nCUDA = '052768ef-5323-5732-b1bb-66c8b64840ba'\n[compat]\njulia = '~1.10'\n";
    world.write("Solver/Project.toml", world.read("Solver/Project.toml") + gpu);
    world.write("Solver/precompile.jl", "");
    world.write("plain env/Project.toml", "");
    // No registry has CUDA here.
    world.run("init Solver").exits(0).stdout_has("Created").stderr_has("there is no lock yet");
    Ran::of(world.command("home", "init --queue --no-lock").current_dir(world.path("plain env")))
        .exits(0);
    world.write("bucket/Project.toml", "");
    world.sh("git remote add origin git@github.com:owner/Solver.jl.git");
    world.run("init bucket --s3").exits(0).stdout_has("bucket/jlkiln.lock");
    world.run("lock bucket --locked").exits(0);
    lint(&world.path(""));
    assert_only_the_publisher_writes(&world);

    let build = &world.run("plan Solver --json").exits(0).json()["builds"][0];
    assert_eq!(
        ["artifact", "kind", "julia", "cuda"].map(|key| build[key].clone()),
        ["solver", "app", "1.10", "12.9"]
    );
    assert!(world.read("Solver/jlkiln.toml").contains("\nworkload = \"precompile.jl\""));
    assert!(world.read("Solver/jlkiln.toml").contains("\nworkload_gpu = true\n"));
    assert!(world.read("Solver/jlkiln.toml").contains("\nonly_hosted = true\n"));
    assert!(world.read("plain env/jlkiln.toml").contains("\nkind = \"sysimage\""));
    for (name, directory) in [("Solver", "Solver"), ("plain-env", "plain env")] {
        let workflow = world.read(&format!(".github/workflows/jlkiln-{name}.yml"));
        assert!(
            workflow.contains("branches: [\"trunk\"]")
                && workflow.contains(&format!("directory: \"{directory}\""))
        );
        assert!(workflow.contains("\npermissions: {}") && !workflow.contains("pull_request"));
        assert_eq!(workflow.matches("secrets.JLKILN_SIGNING_KEY").count(), 1);
    }

    // Every line that is switched off can be switched on.
    for project in ["Solver", "plain env"] {
        world.sh(&format!("mkdir -p all && sed -E 's/^# ([a-z_]+ = )/\\1/; /^workload_gpu/d' '{project}/jlkiln.toml' > all/jlkiln.toml"));
        world.run("plan all").exits(0);
    }

    world.write(".github/workflows/jlkiln-Solver.yml", "mine");
    world.edit("Solver/jlkiln.toml", "12.9", "12.8");
    assert_eq!(
        world.run("init Solver --no-lock --json").exits(0).json()["created"],
        serde_json::json!([])
    );
    assert!(
        world.read(".github/workflows/jlkiln-Solver.yml") == "mine"
            && world.read("Solver/jlkiln.toml").contains("12.8")
    );
    world.run("init all").exits(2).stderr_has("no Project.toml");
}

fn assert_only_the_publisher_writes(world: &World) {
    let workflow = world.read(".github/workflows/jlkiln-Solver.yml");
    let (before, publish) = workflow.split_once("\n  publish:").unwrap();
    assert!(!before.contains("contents: write") && !before.contains("secrets."));
    assert!(publish.contains("contents: write") && publish.contains("github://{0}/jlkiln-Solver"));
    assert!(!world.read(".github/workflows/jlkiln-bucket.yml").contains("contents: write"));

    let template: serde_json::Value =
        serde_json::from_str(&world.read(".github/jlkiln-bucket-aws.json")).unwrap();
    let defaults =
        ["Owner", "Repository", "Branch"].map(|it| &template["Parameters"][it]["Default"]);
    assert_eq!(defaults, ["owner", "Solver.jl", "trunk"]);
    let role = &template["Resources"]["BuildRole"]["Properties"];
    for statement in role["Policies"][0]["PolicyDocument"]["Statement"].as_array().unwrap() {
        let reaches_store = statement["Resource"].to_string().contains("/images/");
        assert!(!reaches_store || statement["Action"] == serde_json::json!(["s3:GetObject"]));
    }
}

#[test]
fn the_projects_own_workflows_are_valid() {
    lint(repository());
}

#[test]
fn the_julia_is_the_newest_that_the_allowed_sources_have() {
    let world = World::new();
    for (sources, series) in [("official", "1.13"), ("conda-forge", "1.12")] {
        world.write(&format!("{sources}/Project.toml"), "");
        world.sh(&format!("git init -q {sources}"));
        let mut init = world.command("home", &format!("init {sources} --no-lock"));
        Ran::of(init.env("JLKILN_JULIA_SOURCE", sources)).exits(0);
        let config = world.read(&format!("{sources}/jlkiln.toml"));
        assert!(config.contains(&format!("julia = [\"{series}\"]")), "{config}");
    }
}
